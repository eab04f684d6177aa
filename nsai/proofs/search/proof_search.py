"""Building proofs step by step, with all of a batch's proofs advancing together."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from nsai.errors import require
from nsai.proofs.entailer import Draft, Entailer, Malformed, Proposal
from nsai.proofs.examples import verifier_input
from nsai.proofs.models.chooser import Chooser
from nsai.proofs.models.set_scorer import Question
from nsai.proofs.models.words import stems_of
from nsai.proofs.models.writer import MOST_SENTENCES, Written
from nsai.proofs.search.attempts import Attempt, Partial
from nsai.proofs.settings import SearchSettings
from nsai.proofs.trees import Problem, Proof, ScoredStep, Sentences, Step, leaves_of, needed_steps

REASONS = ("bad_syntax", "unknown_premise", "too_few_premises", "copied_premise", "unused_leaves")
RETRIEVED = 25
_FEW_DRAFTS = 16  # to write so few at once costs less than a second turn would

T = TypeVar("T", Draft, Proposal)
Scorer = Callable[[Sequence[tuple[str, str]]], Tensor]


class _Lead(NamedTuple, Generic[T]):
    """A way to extend a partial tree, with the highest score that it could lead to."""

    attempt: Attempt
    partial: Partial
    way: T
    most: float


class _Remembered:
    """A scorer that takes each pair once, and gives values from 0 to 1."""

    def __init__(self, scorer: Scorer | None) -> None:
        self._scorer = scorer
        self._scores: dict[tuple[str, str], float] = {}

    def __call__(self, groups: Sequence[Sequence[tuple[str, str]]]) -> list[float | None]:
        """The mean score of each group's pairs, and 1 for no pairs."""
        if self._scorer is None:
            return [None] * len(groups)
        if new := list(dict.fromkeys(pair for group in groups for pair in group if pair not in self._scores)):
            self._scores.update(zip(new, self._scorer(new).sigmoid().tolist(), strict=True))
        return [sum(self._scores[pair] for pair in group) / len(group) if group else 1.0 for group in groups]


class ProofSearch:
    """A beam search over partial trees, whose score is the product of their steps' scores.

    It remembers what the models have answered, so make a new one when their weights change.

    Args:
        verifier: From (premises, conclusion) pairs to the logits of V.
        navigator: From (conclusion, hypothesis) pairs to the logits of R.
        retriever: Chooses the leaves. Without one, the Entailer sees all of a problem's sentences.
    """

    def __init__(
        self,
        entailer: Entailer,
        verifier: Scorer | None = None,
        navigator: Scorer | None = None,
        retriever: Chooser | None = None,
        settings: SearchSettings = SearchSettings(),
    ) -> None:
        self.entailer, self.retriever, self.settings = entailer, retriever, settings
        self._verify = _Remembered(verifier if settings.v else None)
        self._navigate = _Remembered(navigator if settings.r else None)
        self._written: Written = {}
        weights = settings.p, settings.v * (verifier is not None), settings.r * (navigator is not None)
        require(sum(weights) > 0, "p is 0, and there is no verifier or navigator to rank the steps by.")
        self._weights = [weight / sum(weights) for weight in weights]

    @torch.no_grad()
    def __call__(self, problems: Sequence[Problem]) -> list[Proof]:
        attempts = self._start(problems)
        for _ in range(self.settings.max_steps):
            if going := [attempt for attempt in attempts if attempt.partials]:
                self._advance(going)
        return self._proofs(attempts)

    def _start(self, problems: Sequence[Problem]) -> list[Attempt]:
        attempts = [Attempt(one, [Partial(one.facts.texts, use_all=self.settings.use_all)]) for one in problems]
        if self.retriever is None:
            for problem in problems:
                require(
                    (count := len(problem.facts.texts)) <= MOST_SENTENCES,
                    f"Problem {problem.id!r} has {count} sentences, and a model with no retriever takes up to "
                    f"{MOST_SENTENCES}. Use one that has a retriever, such as proofs/task3_small.",
                )
        elif problems:
            answers = self.retriever.choose([Question(one.hypothesis, one.facts.texts) for one in problems])
            for attempt, chosen in zip(attempts, answers, strict=True):
                attempt.retrieved = chosen.ranking[:RETRIEVED]
                attempt.partials = [
                    Partial(leaves, score=chance ** self._weights[0], use_all=True)
                    for leaves, chance in chosen.likeliest(self.settings.plans)
                ] or [Partial(chosen.ranking[: self.settings.shown])]
        for attempt in attempts:
            attempt.furthest = attempt.partials[0]
        return attempts

    def _advance(self, attempts: Sequence[Attempt]) -> None:
        """P bounds a step's score, so the likeliest steps come first, and most others are never written or scored."""
        states = [(attempt, partial) for attempt in attempts for partial in attempt.partials]
        drafted = self.entailer.draft([attempt.question(partial) for attempt, partial in states], self.settings.beams)
        leads = [self._lead(*state, draft) for state, drafts in zip(states, drafted, strict=True) for draft in drafts]
        for attempt in attempts:
            attempt.partials = []
        for wave in self._in_turn(leads, 1) if len(leads) > _FEW_DRAFTS else [leads]:
            waiting = self._proposed(self._hopeful(wave))
            while waiting := self._hopeful(waiting):
                first, waiting = self._in_turn(waiting, self.settings.trees)
                self._take(first)
        for attempt in attempts:
            attempt.prune(self.settings.trees)
        if self.retriever and not self.settings.plans:
            self._retrieve_again(self.retriever, attempts)

    def _lead(self, attempt: Attempt, partial: Partial, way: T) -> _Lead[T]:
        return _Lead(attempt, partial, way, partial.score * self._blended(way.p, 1.0, 1.0))

    def _in_turn(self, leads: list[_Lead[T]], count: int) -> tuple[list[_Lead[T]], list[_Lead[T]]]:
        return (leads, []) if self.settings.exhaustive else _best_first(leads, count)

    def _hopeful(self, leads: list[_Lead[T]]) -> list[_Lead[T]]:
        if self.settings.exhaustive:
            return leads
        attempts = {id(lead.attempt): lead.attempt for lead in leads}
        to_beat = {key: attempt.to_beat(self.settings.trees) for key, attempt in attempts.items()}
        return [lead for lead in leads if lead.most >= to_beat[id(lead.attempt)]]

    def _proposed(self, leads: Sequence[_Lead[Draft]]) -> list[_Lead[Proposal]]:
        drafts, sound = [lead.way for lead in leads], []
        proposed = self.entailer.propose(drafts, self.settings.beams, self.settings.wordings, self._written)
        for (attempt, partial, *_), proposals in zip(leads, proposed, strict=True):
            for proposal in proposals:
                checked = self._checked(proposal, partial, attempt.problem.hypothesis)
                if isinstance(checked, Malformed):
                    attempt.rejections[checked.reason] += 1
                else:
                    sound.append(self._lead(attempt, partial, checked))
        return sound

    def _take(self, leads: Sequence[_Lead[Proposal]]) -> None:
        scored = self._scored([(*lead.way, lead.attempt.problem.hypothesis) for lead in leads])
        for (attempt, partial, *_), step in zip(leads, scored, strict=True):
            kept = (text for text in partial.pool if self.settings.keep_used or text not in step.premises)
            score = partial.score * self._blended(*step[2:])
            attempt.candidates.append(step)
            attempt.partials.append(Partial((*kept, step.conclusion), (*partial.steps, step), score, partial.use_all))

    def _checked(self, proposal: Proposal | Malformed, partial: Partial, hypothesis: str) -> Proposal | Malformed:
        if isinstance(proposal, Malformed):
            return proposal
        premises, conclusion = proposal.step
        if len(premises) < min(2, len(partial.pool)):
            return Malformed("too_few_premises")
        unused = [text for text in partial.unused if text not in premises] if partial.use_all else None
        if unused == []:  # nothing is left to go on with
            return Proposal(Step(premises, hypothesis), proposal.p)
        if conclusion.casefold().rstrip(".") == hypothesis.casefold().rstrip("."):
            return Malformed("unused_leaves") if unused else Proposal(Step(premises, hypothesis), proposal.p)
        known = {*partial.pool, *(text for step in partial.steps for text in step.premises)}
        return Malformed("copied_premise") if stems_of(conclusion) in map(stems_of, known) else proposal

    def _scored(self, steps: Sequence[tuple[Step, float | None, str]]) -> list[ScoredStep]:
        """From each step with its P and its hypothesis."""
        v = self._verify([[verifier_input(sorted(step.premises), step.conclusion)] for step, _, _ in steps])
        r = self._navigate([[(text, goal) for text in self._navigated(step, goal)] for step, _, goal in steps])
        return [ScoredStep(*step, p, *scores) for (step, p, _), *scores in zip(steps, v, r, strict=True)]

    def _navigated(self, step: Step, hypothesis: str) -> Sentences:
        if step.conclusion != hypothesis:
            return (step.conclusion,)
        return step.premises if self.settings.last_r == "premises" else ()

    def _blended(self, *scores: float | None) -> float:
        weighted = [(weight, score or 0.0) for weight, score in zip(self._weights, scores, strict=True)]
        if self.settings.blend == "sum":
            return sum(weight * score for weight, score in weighted)
        return math.prod(score**weight for weight, score in weighted)

    def _retrieve_again(self, retriever: Chooser, attempts: Sequence[Attempt]) -> None:
        """Show each partial tree the facts that go best with the leaves that it has used."""
        states = [(attempt, n, partial) for attempt in attempts for n, partial in enumerate(attempt.partials)]
        questions = [Question(attempt.problem.hypothesis, attempt.problem.facts.texts) for attempt, _, _ in states]
        used = [leaves_of(partial.steps) for _, _, partial in states]
        for (attempt, n, partial), leaves, chosen in zip(states, used, retriever.choose(questions, used), strict=True):
            own = {*leaves, *(step.conclusion for step in partial.steps)}
            facts = [text for text in chosen.ranking if text not in own][: self.settings.shown]
            attempt.partials[n] = partial._replace(pool=(*facts, *(text for text in partial.pool if text in own)))

    def _proofs(self, attempts: Sequence[Attempt]) -> list[Proof]:
        unfinished = [attempt for attempt in attempts if attempt.finished is None]
        endings = iter(
            self._scored([(attempt.forced_end(), None, attempt.problem.hypothesis) for attempt in unfinished])
        )
        proofs = []
        for attempt in attempts:
            tree = attempt.finished or attempt.furthest
            assert tree
            steps = tree.steps if attempt.finished else (*tree.steps, next(endings))
            steps = tuple(steps[n] for n in needed_steps(steps))
            support = min((step.p or 0.0) if step.v is None else step.v for step in steps)
            proofs.append(
                Proof(
                    attempt.problem,
                    steps,
                    confidence=tree.score if attempt.finished else 0.0,
                    cut_off=not attempt.finished,
                    weak=support < self.settings.weak_below,
                    candidates=attempt.candidates,
                    rejections=dict(attempt.rejections),
                    retrieved=attempt.retrieved,
                )
            )
        return proofs


def _best_first(leads: Iterable[_Lead[T]], count: int) -> tuple[list[_Lead[T]], list[_Lead[T]]]:
    """Each problem's ``count`` most promising leads, and the others."""
    taken: Counter[int] = Counter()
    parts: tuple[list[_Lead[T]], list[_Lead[T]]] = [], []
    for lead in sorted(leads, key=lambda lead: -lead.most):
        taken[id(lead.attempt)] += 1
        parts[taken[id(lead.attempt)] > count].append(lead)
    return parts

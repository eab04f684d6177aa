"""Building proofs step by step, with all of a batch's proofs advancing together."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from nsai.errors import require
from nsai.proofs.chooser import Chooser
from nsai.proofs.entailer import Entailer, Malformed, Proposal
from nsai.proofs.examples import verifier_input
from nsai.proofs.set_scorer import Question
from nsai.proofs.settings import Search
from nsai.proofs.trees import Problem, Proof, ScoredStep, Sentences, Step, leaves_of, needed_steps
from nsai.proofs.words import stems_of
from nsai.proofs.writer import MOST_SENTENCES, Written

REASONS = ("bad_syntax", "unknown_premise", "too_few_premises", "copied_premise", "unused_leaves")
RETRIEVED = 25

Scorer = Callable[[Sequence[tuple[str, str]]], Tensor]


class _Partial(NamedTuple):
    pool: Sentences
    steps: tuple[ScoredStep, ...] = ()
    score: float = 1.0
    use_all: bool = False


@dataclass
class _Attempt:
    """The search for one problem's proof."""

    problem: Problem
    partials: list[_Partial]
    retrieved: Sentences = ()
    finished: _Partial | None = None
    furthest: _Partial | None = None
    candidates: list[ScoredStep] = field(default_factory=list)
    rejections: Counter[str] = field(default_factory=Counter)

    def question(self, partial: _Partial) -> Question:
        return Question(self.problem.hypothesis, partial.pool, frozenset(step.conclusion for step in partial.steps))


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
        settings: Search = Search(),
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

    def _start(self, problems: Sequence[Problem]) -> list[_Attempt]:
        attempts = [_Attempt(one, [_Partial(one.facts.texts, use_all=self.settings.use_all)]) for one in problems]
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
                    _Partial(leaves, score=chance ** self._weights[0], use_all=True)
                    for leaves, chance in chosen.likeliest(self.settings.plans)
                ] or [_Partial(chosen.ranking[: self.settings.shown])]
        for attempt in attempts:
            attempt.furthest = attempt.partials[0]
        return attempts

    def _advance(self, attempts: Sequence[_Attempt]) -> None:
        states = [(attempt, partial) for attempt in attempts for partial in attempt.partials]
        questions = [attempt.question(partial) for attempt, partial in states]
        proposed = self.entailer.propose(questions, self.settings.beams, self.settings.wordings, self._written)
        sound: list[tuple[_Attempt, _Partial, Proposal]] = []
        for (attempt, partial), proposals in zip(states, proposed, strict=True):
            attempt.partials = []
            for proposal in proposals:
                checked = self._checked(proposal, partial, attempt.problem.hypothesis)
                if isinstance(checked, Malformed):
                    attempt.rejections[checked.reason] += 1
                else:
                    sound.append((attempt, partial, checked))
        scored = self._scored([(*proposal, attempt.problem.hypothesis) for attempt, _, proposal in sound])
        for (attempt, partial, _), step in zip(sound, scored, strict=True):
            attempt.candidates.append(step)
            attempt.partials.append(self._extended(partial, step))
        for attempt in attempts:
            self._prune(attempt)
        if self.retriever and not self.settings.plans:
            self._retrieve_again(self.retriever, attempts)

    def _checked(self, proposal: Proposal | Malformed, partial: _Partial, hypothesis: str) -> Proposal | Malformed:
        if isinstance(proposal, Malformed):
            return proposal
        premises, conclusion = proposal.step
        if len(premises) < min(2, len(partial.pool)):
            return Malformed("too_few_premises")
        unused = [text for text in _open(partial) if text not in premises] if partial.use_all else None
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

    def _extended(self, partial: _Partial, step: ScoredStep) -> _Partial:
        weighted = [(weight, score or 0.0) for weight, score in zip(self._weights, step[2:], strict=True)]
        if self.settings.blend == "sum":
            score = sum(weight * score for weight, score in weighted)
        else:
            score = math.prod(score**weight for weight, score in weighted)
        kept = (text for text in partial.pool if self.settings.keep_used or text not in step.premises)
        return _Partial((*kept, step.conclusion), (*partial.steps, step), partial.score * score, partial.use_all)

    def _prune(self, attempt: _Attempt) -> None:
        """Keep the best trees, each once whatever the order of its steps."""
        distinct: dict[tuple[frozenset[Step], frozenset[str]], _Partial] = {}
        for partial in sorted(attempt.partials, key=lambda partial: -partial.score):
            steps = frozenset(Step(tuple(sorted(step.premises)), step.conclusion) for step in partial.steps)
            distinct.setdefault((steps, frozenset(partial.pool)), partial)
        attempt.partials = []
        for partial in list(distinct.values())[: self.settings.trees]:
            if attempt.finished and partial.score <= attempt.finished.score:
                break  # a score only falls with further steps
            if partial.steps[-1].conclusion == attempt.problem.hypothesis:
                attempt.finished = partial
            else:
                attempt.partials.append(partial)
        attempt.furthest = next(iter(attempt.partials), attempt.furthest)

    def _retrieve_again(self, retriever: Chooser, attempts: Sequence[_Attempt]) -> None:
        """Show each partial tree the facts that go best with the leaves that it has used."""
        states = [(attempt, n, partial) for attempt in attempts for n, partial in enumerate(attempt.partials)]
        questions = [Question(attempt.problem.hypothesis, attempt.problem.facts.texts) for attempt, _, _ in states]
        used = [leaves_of(partial.steps) for _, _, partial in states]
        for (attempt, n, partial), leaves, chosen in zip(states, used, retriever.choose(questions, used), strict=True):
            own = {*leaves, *(step.conclusion for step in partial.steps)}
            facts = [text for text in chosen.ranking if text not in own][: self.settings.shown]
            attempt.partials[n] = partial._replace(pool=(*facts, *(text for text in partial.pool if text in own)))

    def _proofs(self, attempts: Sequence[_Attempt]) -> list[Proof]:
        unfinished = [attempt for attempt in attempts if attempt.finished is None]
        endings = iter(
            self._scored([(_forced_end(attempt), None, attempt.problem.hypothesis) for attempt in unfinished])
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


def _open(partial: _Partial) -> Iterable[str]:
    used = {text for step in partial.steps for text in step.premises}
    return (text for text in partial.pool if text not in used)


def _forced_end(attempt: _Attempt) -> Step:
    """From the conclusions that nothing has used or, if there are none or all must be used, from all that is open."""
    assert attempt.furthest
    left = tuple(_open(attempt.furthest))
    concluded = attempt.question(attempt.furthest).derived
    derived = tuple(text for text in left if text in concluded)
    return Step(left if attempt.furthest.use_all else derived or left, attempt.problem.hypothesis)

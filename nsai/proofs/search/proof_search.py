"""A beam search over partial proofs, in which all the problems of a batch advance together.

Each iteration adds one step to every partial proof:

1. The Entailer *drafts* some next steps. A draft is cheap, and bounds the step's probability P from above.
2. It writes the drafts out as *proposals*, each with a conclusion and its P. Invalid ones are rejected.
3. The Verifier and the Navigator score the proposals, and each problem keeps its best partial proofs.

Stages 2 and 3 take nearly all the time, so they use branch and bound. V and R are at most 1, so P alone bounds a
step's score. The likeliest steps go first, and a step is skipped once its bound is too low to enter the beam.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from nsai.errors import require
from nsai.proofs.entailer import Draft, Entailer, Malformed, Proposal
from nsai.proofs.examples import verifier_input
from nsai.proofs.models.chooser import Chooser, Chosen
from nsai.proofs.models.set_scorer import Question
from nsai.proofs.models.words import stems_of
from nsai.proofs.models.writer import MAX_SENTENCES, AnswerCache
from nsai.proofs.search.state import PartialProof, SearchState
from nsai.proofs.settings import SearchSettings
from nsai.proofs.trees import Problem, Proof, ScoredStep, Step, leaves_of, needed_steps

REASONS = ("bad_syntax", "unknown_premise", "too_few_premises", "copied_premise", "unused_leaves")
"""Why a proposed step can be rejected."""
RETRIEVED = 25
"""How many of the retriever's best facts a proof records."""
_FEW_DRAFTS = 16  # writing so few at once costs less than a second call to the Entailer would

T = TypeVar("T", Draft, Proposal)
Scorer = Callable[[Sequence[tuple[str, str]]], Tensor]
"""A model from pairs of texts to their ``[pairs]`` logits."""


class _Extension(NamedTuple, Generic[T]):
    """A possible next step of a partial proof, with an upper bound on the proof's score after it."""

    state: SearchState
    partial: PartialProof
    next_step: T
    bound: float


class _CachedScorer:
    """Wraps a scorer, or None for no scorer, so that each pair is scored once."""

    def __init__(self, scorer: Scorer | None) -> None:
        self._scorer = scorer
        self._scores: dict[tuple[str, str], float] = {}

    def mean_scores(self, groups: Sequence[Sequence[tuple[str, str]]]) -> list[float | None]:
        """Return the mean probability of each group's pairs: 1 for an empty group, and None without a scorer."""
        if self._scorer is None:
            return [None] * len(groups)
        new = list(dict.fromkeys(pair for group in groups for pair in group if pair not in self._scores))
        if new:
            self._scores.update(zip(new, self._scorer(new).sigmoid().tolist(), strict=True))
        return [sum(self._scores[pair] for pair in group) / len(group) if group else 1.0 for group in groups]


class ProofSearch:
    """Searches for the proof with the highest score, which is the product of its steps' scores.

    A step scores ``P**p * V**v * R**r``, or ``p * P + v * V + r * R`` if ``settings.blend`` is ``sum``. The weights
    come from the settings, and are scaled to sum to 1 over the models that are present.

    The search caches what the models answer, so make a new one when their weights change.

    Args:
        entailer: Proposes the steps, and gives their P.
        verifier: Maps (premises, conclusion) pairs to the logits of V.
        navigator: Maps (conclusion, hypothesis) pairs to the logits of R.
        retriever: Chooses the leaves. Without one, the Entailer sees all of a problem's sentences.
        settings: The weights, the widths of the beams and the other options.
    """

    def __init__(
        self,
        entailer: Entailer,
        verifier: Scorer | None = None,
        navigator: Scorer | None = None,
        retriever: Chooser | None = None,
        settings: SearchSettings = SearchSettings(),
    ) -> None:
        self.entailer = entailer
        self.retriever = retriever
        self.settings = settings
        self._verifier = _CachedScorer(verifier if settings.v else None)
        self._navigator = _CachedScorer(navigator if settings.r else None)
        self._answers: AnswerCache = {}
        weights = (settings.p, 0.0 if verifier is None else settings.v, 0.0 if navigator is None else settings.r)
        require(sum(weights) > 0, "p is 0, and there is no verifier or navigator to rank the steps by.")
        self._weights = [weight / sum(weights) for weight in weights]  # of P, V and R

    @torch.no_grad()
    def __call__(self, problems: Sequence[Problem]) -> list[Proof]:
        """Return a proof for each problem. Where the search finds no end, the proof is marked ``cut_off``."""
        states = self._initial_states(problems)
        for _ in range(self.settings.max_steps):
            active = [state for state in states if state.beam]
            if not active:
                break
            self._add_one_step(active)
        return self._final_proofs(states)

    def _initial_states(self, problems: Sequence[Problem]) -> list[SearchState]:
        if self.retriever is None or not problems:
            return [self._start_from_all_facts(problem) for problem in problems]
        answers = self.retriever.choose([Question(problem.hypothesis, problem.facts.texts) for problem in problems])
        return [self._start_from_retrieved(problem, chosen) for problem, chosen in zip(problems, answers, strict=True)]

    def _start_from_all_facts(self, problem: Problem) -> SearchState:
        facts = problem.facts.texts
        require(
            len(facts) <= MAX_SENTENCES,
            f"Problem {problem.id!r} has {len(facts)} sentences, and a model with no retriever takes up to "
            f"{MAX_SENTENCES}. Use one that has a retriever, such as proofs/task3_small.",
        )
        return SearchState(problem, [PartialProof(facts, use_all=self.settings.use_all)])

    def _start_from_retrieved(self, problem: Problem, chosen: Chosen) -> SearchState:
        """Start a proof from each of the likeliest leaf sets or, with no plans, one from the likeliest facts."""
        p_weight = self._weights[0]
        beam = [
            PartialProof(leaves, score=probability**p_weight, use_all=True)
            for leaves, probability in chosen.likeliest(self.settings.plans)
        ]
        if not beam:
            beam = [PartialProof(chosen.ranking[: self.settings.shown])]
        return SearchState(problem, beam, retrieved=chosen.ranking[:RETRIEVED])

    def _add_one_step(self, states: Sequence[SearchState]) -> None:
        """Run one iteration, which replaces each beam by the best extensions of its partial proofs."""
        drafts = self._draft(states)
        for state in states:
            state.beam = []
        # Each problem's best draft goes first, since its score often rules out the others before they are written.
        batches = self._split_best(drafts, 1) if len(drafts) > _FEW_DRAFTS else (drafts,)
        for batch in batches:
            pending = self._propose(self._within_bound(batch))
            while pending := self._within_bound(pending):
                best, pending = self._split_best(pending, self.settings.trees)
                self._score_and_add(best)
        for state in states:
            state.prune(self.settings.trees)
        if self.retriever and not self.settings.plans:
            self._retrieve_again(self.retriever, states)

    def _extension(self, state: SearchState, partial: PartialProof, next_step: T) -> _Extension[T]:
        return _Extension(state, partial, next_step, bound=partial.score * self._step_score(next_step.p, 1.0, 1.0))

    def _split_best(
        self, extensions: list[_Extension[T]], count: int
    ) -> tuple[list[_Extension[T]], list[_Extension[T]]]:
        """Separate each problem's ``count`` extensions with the highest bounds from the others."""
        if self.settings.exhaustive:
            return extensions, []
        best = []
        others = []
        taken: Counter[int] = Counter()
        for extension in sorted(extensions, key=lambda extension: -extension.bound):
            if taken[id(extension.state)] < count:
                taken[id(extension.state)] += 1
                best.append(extension)
            else:
                others.append(extension)
        return best, others

    def _within_bound(self, extensions: list[_Extension[T]]) -> list[_Extension[T]]:
        """Keep the extensions that could still enter their problem's beam."""
        if self.settings.exhaustive:
            return extensions
        states = {id(extension.state): extension.state for extension in extensions}
        to_beat = {key: state.score_to_beat(self.settings.trees) for key, state in states.items()}
        return [extension for extension in extensions if extension.bound >= to_beat[id(extension.state)]]

    def _draft(self, states: Sequence[SearchState]) -> list[_Extension[Draft]]:
        partials = [(state, partial) for state in states for partial in state.beam]
        drafted = self.entailer.draft([state.question(partial) for state, partial in partials], self.settings.beams)
        return [
            self._extension(state, partial, draft)
            for (state, partial), drafts in zip(partials, drafted, strict=True)
            for draft in drafts
        ]

    def _propose(self, extensions: Sequence[_Extension[Draft]]) -> list[_Extension[Proposal]]:
        """Have the Entailer write the drafts out. Return the valid proposals, and count the others."""
        drafts = [extension.next_step for extension in extensions]
        proposed = self.entailer.propose(drafts, self.settings.beams, self.settings.wordings, self._answers)
        valid = []
        for (state, partial, _, _), proposals in zip(extensions, proposed, strict=True):
            for proposal in proposals:
                checked = _check(proposal, partial, state.problem.hypothesis)
                if isinstance(checked, Malformed):
                    state.rejections[checked.reason] += 1
                else:
                    valid.append(self._extension(state, partial, checked))
        return valid

    def _score_and_add(self, extensions: Sequence[_Extension[Proposal]]) -> None:
        """Score the proposals, and add the extended partial proofs to their beams."""
        steps = [extension.next_step.step for extension in extensions]
        hypotheses = [extension.state.problem.hypothesis for extension in extensions]
        for (state, partial, proposal, _), (v, r) in zip(extensions, self._v_and_r(steps, hypotheses), strict=True):
            step = ScoredStep(*proposal.step, proposal.p, v, r)
            kept = [text for text in partial.pool if self.settings.keep_used or text not in step.premises]
            score = partial.score * self._step_score(proposal.p, v, r)
            state.candidates.append(step)
            state.beam.append(PartialProof((*kept, step.conclusion), (*partial.steps, step), score, partial.use_all))

    def _v_and_r(self, steps: Sequence[Step], hypotheses: Sequence[str]) -> list[tuple[float | None, float | None]]:
        """Score each step with the Verifier and the Navigator."""
        verifier_pairs = [[verifier_input(sorted(step.premises), step.conclusion)] for step in steps]
        navigator_pairs = [self._navigator_pairs(*pair) for pair in zip(steps, hypotheses, strict=True)]
        v = self._verifier.mean_scores(verifier_pairs)
        r = self._navigator.mean_scores(navigator_pairs)
        return list(zip(v, r, strict=True))

    def _navigator_pairs(self, step: Step, hypothesis: str) -> list[tuple[str, str]]:
        """List the pairs whose mean score is the step's R. With none, R is 1."""
        if step.conclusion != hypothesis:
            return [(step.conclusion, hypothesis)]
        if self.settings.last_r == "premises":
            return [(premise, hypothesis) for premise in step.premises]
        return []

    def _step_score(self, p: float, v: float | None, r: float | None) -> float:
        # A score that was not taken has the weight 0, so any value can stand in for it.
        weighted = zip(self._weights, (p, v or 0.0, r or 0.0), strict=True)
        if self.settings.blend == "sum":
            return sum(weight * score for weight, score in weighted)
        return math.prod(score**weight for weight, score in weighted)

    def _retrieve_again(self, retriever: Chooser, states: Sequence[SearchState]) -> None:
        """Replace each partial proof's unused facts by those that go best with the leaves that it has used."""
        partials = [(state, position, partial) for state in states for position, partial in enumerate(state.beam)]
        questions = [Question(state.problem.hypothesis, state.problem.facts.texts) for state, _, _ in partials]
        used_leaves = [leaves_of(partial.steps) for _, _, partial in partials]
        answers = retriever.choose(questions, used_leaves)
        for (state, position, partial), leaves, chosen in zip(partials, used_leaves, answers, strict=True):
            in_tree = {*leaves, *partial.conclusions}
            new_facts = [text for text in chosen.ranking if text not in in_tree][: self.settings.shown]
            kept = [text for text in partial.pool if text in in_tree]
            state.beam[position] = partial._replace(pool=(*new_facts, *kept))

    def _final_proofs(self, states: Sequence[SearchState]) -> list[Proof]:
        unfinished = [state for state in states if state.finished is None]
        endings = [state.forced_last_step() for state in unfinished]
        scores = self._v_and_r(endings, [state.problem.hypothesis for state in unfinished])
        last_steps = iter(ScoredStep(*step, None, v, r) for step, (v, r) in zip(endings, scores, strict=True))
        proofs = []
        for state in states:
            if state.finished:
                proofs.append(self._proof(state, state.finished.steps, confidence=state.finished.score))
            else:
                proofs.append(self._proof(state, (*state.furthest.steps, next(last_steps)), confidence=0.0))
        return proofs

    def _proof(self, state: SearchState, steps: Sequence[ScoredStep], confidence: float) -> Proof:
        """Build the result, without the steps that the last one does not rest on."""
        needed = tuple(steps[position] for position in needed_steps(steps))
        return Proof(
            state.problem,
            needed,
            confidence=confidence,
            cut_off=state.finished is None,
            weak=min(map(_support, needed)) < self.settings.weak_below,
            candidates=state.candidates,
            rejections=dict(state.rejections),
            retrieved=state.retrieved,
        )


def _check(proposal: Proposal | Malformed, partial: PartialProof, hypothesis: str) -> Proposal | Malformed:
    """Reject a step that cannot extend the partial proof. One that ends it gets the hypothesis's exact text."""
    if isinstance(proposal, Malformed):
        return proposal
    premises, conclusion = proposal.step
    if len(premises) < min(2, len(partial.pool)):
        return Malformed("too_few_premises")

    as_last_step = Proposal(Step(premises, hypothesis), proposal.p)
    if partial.use_all and all(text in premises for text in partial.unused):
        return as_last_step  # whatever it concludes, there is nothing left for another step
    if conclusion.casefold().rstrip(".") == hypothesis.casefold().rstrip("."):
        return Malformed("unused_leaves") if partial.use_all else as_last_step

    known = {*partial.pool, *(text for step in partial.steps for text in step.premises)}
    if stems_of(conclusion) in map(stems_of, known):
        return Malformed("copied_premise")
    return proposal


def _support(step: ScoredStep) -> float:
    """Return the score by which a step counts as weak: its V, or its P if there is no V."""
    if step.v is not None:
        return step.v
    return step.p or 0.0

"""The state of the beam search for one problem's proof."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from nsai.proofs.models.set_scorer import Question
from nsai.proofs.trees import Problem, ScoredStep, Sentences, Step


class PartialProof(NamedTuple):
    """The steps of a proof so far.

    Attributes:
        pool: The sentences that the next step may use as premises.
        steps: The steps, in the order in which they were taken.
        score: The product of the steps' scores, and of the retriever's score if it chose the leaves.
        use_all: Whether the proof must use every sentence of the pool before it ends.
    """

    pool: Sentences
    steps: tuple[ScoredStep, ...] = ()
    score: float = 1.0
    use_all: bool = False

    @property
    def unused(self) -> Sentences:
        """The sentences of the pool that no step has as a premise."""
        used = {text for step in self.steps for text in step.premises}
        return tuple(text for text in self.pool if text not in used)

    @property
    def conclusions(self) -> frozenset[str]:
        """The sentences that the steps have derived."""
        return frozenset(step.conclusion for step in self.steps)


@dataclass
class SearchState:
    """One problem's beam, and what the search has found for it so far.

    Attributes:
        problem: What is being proved.
        beam: The partial proofs to extend. During an iteration it collects their extensions, until `prune`.
        retrieved: The facts that the retriever ranked first, if there is one.
        finished: The best proof that has reached the hypothesis.
        furthest: The best partial proof of the last beam that was not empty. It is used if no proof finishes.
        candidates: Every step that was scored.
        rejections: How many proposed steps were dropped, by reason.
    """

    problem: Problem
    beam: list[PartialProof]
    retrieved: Sentences = ()
    finished: PartialProof | None = None
    furthest: PartialProof = field(init=False)
    candidates: list[ScoredStep] = field(default_factory=list)
    rejections: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.furthest = self.beam[0]

    def question(self, partial: PartialProof) -> Question:
        """Return the question whose answer is the premises of this partial proof's next step."""
        return Question(self.problem.hypothesis, partial.pool, partial.conclusions)

    def score_to_beat(self, width: int) -> float:
        """Return the score below which `prune` would drop a further proof.

        A proof is dropped if a finished one is better, or if ``width`` others are.
        """
        best = self._best(width)
        scores = [partial.score for partial in best if self._is_finished(partial)]
        if len(best) == width:
            scores.append(best[-1].score)
        if self.finished:
            scores.append(self.finished.score)
        return max(scores, default=0.0)

    def prune(self, width: int) -> None:
        """Cut the beam down to its ``width`` best proofs, and move one that has finished out of it."""
        best = self._best(width)
        self.beam = []
        for partial in best:
            if self.finished and partial.score <= self.finished.score:
                break  # a score can only fall with further steps
            if self._is_finished(partial):
                self.finished = partial
            else:
                self.beam.append(partial)
        if self.beam:
            self.furthest = self.beam[0]

    def forced_last_step(self) -> Step:
        """Make up a step that ends the furthest partial proof, for a search that found no end.

        Its premises are the unused conclusions. If there are none, or if the proof must use every sentence, they are
        all the unused sentences.
        """
        unused = self.furthest.unused
        conclusions = self.furthest.conclusions
        unused_conclusions = tuple(text for text in unused if text in conclusions)
        if self.furthest.use_all or not unused_conclusions:
            return Step(unused, self.problem.hypothesis)
        return Step(unused_conclusions, self.problem.hypothesis)

    def _best(self, width: int) -> list[PartialProof]:
        """List the beam's best proofs. Those that differ only in the order of their steps count as one."""
        distinct: dict[tuple[frozenset[Step], frozenset[str]], PartialProof] = {}
        for partial in sorted(self.beam, key=lambda partial: -partial.score):
            steps = frozenset(Step(tuple(sorted(step.premises)), step.conclusion) for step in partial.steps)
            distinct.setdefault((steps, frozenset(partial.pool)), partial)
        return list(distinct.values())[:width]

    def _is_finished(self, partial: PartialProof) -> bool:
        return partial.steps[-1].conclusion == self.problem.hypothesis

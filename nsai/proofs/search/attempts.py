"""The state of the search for one problem's proof."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from nsai.proofs.models.set_scorer import Question
from nsai.proofs.trees import Problem, ScoredStep, Sentences, Step


class Partial(NamedTuple):
    """A tree so far, and the sentences that its next step may use."""

    pool: Sentences
    steps: tuple[ScoredStep, ...] = ()
    score: float = 1.0
    use_all: bool = False

    @property
    def unused(self) -> Sentences:
        used = {text for step in self.steps for text in step.premises}
        return tuple(text for text in self.pool if text not in used)


@dataclass
class Attempt:
    problem: Problem
    partials: list[Partial]
    retrieved: Sentences = ()
    finished: Partial | None = None
    furthest: Partial | None = None
    candidates: list[ScoredStep] = field(default_factory=list)
    rejections: Counter[str] = field(default_factory=Counter)

    def question(self, partial: Partial) -> Question:
        return Question(self.problem.hypothesis, partial.pool, frozenset(step.conclusion for step in partial.steps))

    def to_beat(self, trees: int) -> float:
        """The score below which a further tree would not be kept."""
        best = self._best(trees)
        rivals = [*filter(self._is_whole, best), *best[trees - 1 :], *filter(None, [self.finished])]
        return max((rival.score for rival in rivals), default=0.0)

    def prune(self, trees: int) -> None:
        best, self.partials = self._best(trees), []
        for partial in best:
            if self.finished and partial.score <= self.finished.score:
                break  # a score only falls with further steps
            if self._is_whole(partial):
                self.finished = partial
            else:
                self.partials.append(partial)
        self.furthest = next(iter(self.partials), self.furthest)

    def forced_end(self) -> Step:
        """From the conclusions that nothing has used or, if there are none or all must be used, from all unused."""
        assert self.furthest
        left, concluded = self.furthest.unused, self.question(self.furthest).derived
        derived = tuple(text for text in left if text in concluded)
        return Step(left if self.furthest.use_all else derived or left, self.problem.hypothesis)

    def _best(self, trees: int) -> list[Partial]:
        """Each tree once, whatever the order of its steps."""
        distinct: dict[tuple[frozenset[Step], frozenset[str]], Partial] = {}
        for partial in sorted(self.partials, key=lambda partial: -partial.score):
            steps = frozenset(Step(tuple(sorted(step.premises)), step.conclusion) for step in partial.steps)
            distinct.setdefault((steps, frozenset(partial.pool)), partial)
        return list(distinct.values())[:trees]

    def _is_whole(self, partial: Partial) -> bool:
        return partial.steps[-1].conclusion == self.problem.hypothesis

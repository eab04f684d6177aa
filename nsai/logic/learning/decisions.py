"""From the probabilities of a query's answers to a decision, and the calibration of yes-or-no queries."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self, TypedDict

import numpy as np
import torch

from nsai.logic.learning.examples import Batch, Example
from nsai.logic.learning.model import Group
from nsai.logic.learning.solvers import NO_ANSWER
from nsai.logic.learning.values import as_stated
from nsai.logic.terms import Term, variables

_MOST_LOG_ODDS = 200.0
_FEWEST_CASES = 10  # of each answer


class Calibration(NamedTuple):
    """Platt scaling: the log-odds of a yes-or-no query become ``scale * log_odds + shift``."""

    scale: float = 1.0
    shift: float = 0.0

    @classmethod
    def fitted(cls, cases: Sequence[tuple[float, bool]]) -> Self:
        """Fit it by logistic regression to pairs of log-odds and truth, if there are enough of both answers."""
        from sklearn.linear_model import LogisticRegression  # only now, since it is slow to import

        holds = np.array([truth for _, truth in cases], dtype=bool)
        if min(holds.sum(), (~holds).sum()) < _FEWEST_CASES:
            return cls()
        regression = LogisticRegression().fit(np.array([[log_odds] for log_odds, _ in cases]), holds)
        scale, shift = float(regression.coef_[0, 0]), float(regression.intercept_[0])
        return cls(scale, shift) if scale > 0 else cls()  # it must never reverse the program

    def applied(self, decision: "Decision") -> "Decision":
        """Decide a yes-or-no query anew. Any other decision stays as it is, and so does a certain one."""
        if decision.log_odds is None or abs(decision.log_odds) == _MOST_LOG_ODDS or self == Calibration():
            return decision
        log_odds = self.scale * decision.log_odds + self.shift
        log_no, log_yes = (-float(np.logaddexp(0, value)) for value in (log_odds, -log_odds))
        return decision._replace(
            answer=decision.example.query if log_odds > 0 else False,
            confidence=math.exp(max(log_yes, log_no)),
            log_likelihood=log_no if decision.example.result is False else log_yes,
        )


class Decision(NamedTuple):
    """What a model answers for one example.

    Attributes:
        example: The example.
        answer: The most probable instance of its query, or ``False`` if it is more probable that none holds.
        confidence: The probability of that.
        log_likelihood: That of the example's result.
        log_odds: Those of the query under the program, if it has no variables.
        is_exact: Whether the probabilities are exact.
    """

    example: Example
    answer: Term | bool
    confidence: float
    log_likelihood: float
    log_odds: float | None
    is_exact: bool

    @property
    def is_right(self) -> bool:
        """Whether the answer is the example's result."""
        return as_stated(self.example.query, self.answer) == self.example.result


class Evaluation(TypedDict):
    """What a validation or test step gives to callbacks."""

    decisions: list[Decision]  # of the examples that have a result, before any calibration


def decide(batch: Batch, group: Group, always_answered: bool) -> Iterator[Decision]:
    """Yield the decision for each example of a group.

    Args:
        batch: The group's batch.
        group: What the model gives.
        always_answered: Whether a query with variables gets an answer wherever one is possible.
    """
    structure, table = group.structure, group.table.detach().cpu()
    answers = [False, *structure.answers]
    is_yes_or_no = not variables(batch.examples[group.rows[0]].query)
    scores = table[:, [NO_ANSWER, *structure.marginal_columns]]  # [rows, answers]
    best = scores.argmax(dim=1)
    if always_answered and structure.answers and not is_yes_or_no:
        highest, answer = scores[:, 1:].max(dim=1)
        best = (answer + 1).where(highest > -torch.inf, best)
    confidences = scores.gather(1, best[:, None])[:, 0].exp().clamp_max(1)
    log_odds = (scores[:, -1] - scores[:, 0]).nan_to_num().clamp(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    columns = best.tolist(), confidences.tolist(), group.log_likelihoods.tolist(), log_odds.tolist()
    for row, number, confidence, log_likelihood, odds in zip(group.rows, *columns, strict=True):
        example = batch.examples[row]
        if not confidence and scores[group.rows.index(row)].max() == -torch.inf:  # the answers cover every world
            raise example.place.error("the program's evidence is impossible for this example, or was never sampled.")
        is_exact = structure.solver.method == "exact"
        yield Decision(example, answers[number], confidence, log_likelihood, odds if is_yes_or_no else None, is_exact)

"""The rule learner's scores on a split, which are exact on any number of devices."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from nsai.ratios import Count, RatioMetric
from nsai.rules.cases import Cases, Verdict
from nsai.rules.learning.decision import Decision, Grounds
from nsai.rules.learning.model import RuleModel

_UNITS = {
    "accuracy": "labelled cases",
    "accuracy_without_network": "labelled cases",
    "score": "labelled cases",
    "undetermined": "cases",
    "perception_accuracy": "labelled cases",
}
_CONCLUSIONS_REPORTED = 30


class Outcome(NamedTuple):
    """What the scores need of one batch. It does not depend on the thresholds, which may move before it is scored."""

    by_rules: Grounds
    residuals: Tensor | None  # [cases, conclusions], if the model has any
    labels: Tensor  # [cases, conclusions]
    labelled: Tensor  # [cases], whether a conclusion or a perceived fact has a label
    likelihood: Tensor  # [cases], the probability of those labels
    perception_labelled: Tensor  # [cases]
    perception_right: Tensor  # [cases], whether every labelled perceived fact is right

    @classmethod
    def of(cls, model: RuleModel, cases: Cases, verdict: Verdict) -> Self:
        """Reduce the model's verdict on a batch, which has a value for every fact and rule."""
        decision, perceived, inference = model.decision, model.perceived, verdict["inference"]
        labels, perceived_labels = decision.of(cases.labels), perceived.of(cases.labels)
        perceived_scores = perceived.scores_in(inference)
        perceived_right = (perceived.decide(perceived_scores) == (perceived_labels >= 0.5)) | perceived_labels.isnan()
        log_likelihood = decision.log_likelihood(verdict["scores"], labels)
        log_likelihood = log_likelihood + perceived.log_likelihood(perceived_scores, perceived_labels)
        return cls(
            by_rules=decision.grounds(inference),
            residuals=verdict["residuals"] if model.layout.residual else None,
            labels=labels,
            labelled=_has_label(labels) | _has_label(perceived_labels),
            likelihood=log_likelihood.exp(),
            perception_labelled=_has_label(perceived_labels),
            perception_right=perceived_right.all(dim=1),
        )


class DecisionMetrics(RatioMetric):
    """Accuracy over cases, and the F1 of each conclusion.

    A case is right when each of its labelled conclusions is. An undetermined conclusion is not right.

    Args:
        conclusions: The ids of the model's conclusions.
    """

    times_labelled: Tensor  # [conclusions], the cases that each F1 rests on

    def __init__(self, conclusions: list[str]) -> None:
        f1_units = {f"f1/{name}": "labelled cases" for name in conclusions[:_CONCLUSIONS_REPORTED]}
        super().__init__(_UNITS | f1_units)
        self.add_state("times_labelled", torch.zeros(len(f1_units), dtype=torch.long), dist_reduce_fx="sum")

    def update(self, decision: Decision, outcome: Outcome) -> None:  # type: ignore[override]
        """Count one batch, as the present thresholds decide it."""
        labels, residuals = outcome.labels, outcome.residuals
        _, holds, undetermined = decision.decide_on(outcome.by_rules)
        right_by_rules = right = _right_cases(holds, undetermined, labels)
        if residuals is not None:
            _, holds, undetermined = decision.decide_on(outcome.by_rules.shifted(residuals))
            right = _right_cases(holds, undetermined, labels)
        terms = [
            (right, _has_label(labels)),
            (right_by_rules, _has_label(labels) & (residuals is not None)),
            (outcome.likelihood * outcome.labelled, outcome.labelled),
            (undetermined.any(dim=1), torch.ones_like(right)),
            (outcome.perception_right & outcome.perception_labelled, outcome.perception_labelled),
        ]
        # F1 = 2·(true positives) / (predicted positives + actual positives)
        predicted, actual = holds & ~labels.isnan(), labels >= 0.5
        f1_parts = torch.stack([2 * (predicted & actual).sum(dim=0), predicted.sum(dim=0) + actual.sum(dim=0)])
        self.add(terms, f1_parts[:, :_CONCLUSIONS_REPORTED])
        self.times_labelled += (~labels[:, :_CONCLUSIONS_REPORTED].isnan()).sum(dim=0)

    def counts_of_state(self) -> dict[str, Count]:
        """Count an F1's labelled cases, which its denominator does not."""
        f1_counts = zip(self.names[len(_UNITS) :], self.times_labelled.tolist(), strict=True)
        return super().counts_of_state() | {name: Count(number, self.units[name]) for name, number in f1_counts}


def _has_label(labels: Tensor) -> Tensor:
    return ~labels.isnan().all(dim=1)


def _right_cases(holds: Tensor, undetermined: Tensor, labels: Tensor) -> Tensor:
    """Return ``[cases]``, whether a case has a labelled conclusion and all such are decided rightly."""
    right = (holds == (labels >= 0.5)) & ~undetermined
    return (right | labels.isnan()).all(dim=1) & _has_label(labels)

"""The rule learner's scores on a split, which are exact on any number of devices."""

import torch
from torch import Tensor

from nsai.ratios import RatioMetric
from nsai.rules.cases import Cases, Verdict
from nsai.rules.engine.connectives import log_not
from nsai.rules.learning.choices import IMPOSSIBLE
from nsai.rules.learning.model import RuleModel

_SCORES = ("accuracy", "accuracy_without_network", "score", "undetermined", "perception_accuracy")
_CONCLUSIONS_REPORTED = 30


class DecisionMetrics(RatioMetric):
    """Accuracy over cases, and the F1 of each conclusion.

    A case is right when each of its labelled conclusions is. An undetermined conclusion is not right.

    Args:
        conclusions: The ids of the model's conclusions.
    """

    def __init__(self, conclusions: list[str]) -> None:
        super().__init__([*_SCORES, *(f"f1/{name}" for name in conclusions[:_CONCLUSIONS_REPORTED])])

    def update(self, model: RuleModel, cases: Cases, verdict: Verdict) -> None:  # type: ignore[override]
        """Count one batch."""
        decision, perceived, inference = model.decision, model.perceived, verdict["inference"]
        labels, perceived_labels = decision.of(cases.labels), perceived.of(cases.labels)
        has_labelled_conclusion = (~labels.isnan()).any(dim=1)
        has_labelled_perception = (~perceived_labels.isnan()).any(dim=1)

        log_perceived = perceived.of(inference.log_lower)
        perceived_scores = log_perceived - log_not(log_perceived).clamp_min(IMPOSSIBLE) * perceived.alone
        perceived_right = (perceived.decide(perceived_scores) == (perceived_labels >= 0.5)) | perceived_labels.isnan()
        log_likelihood = decision.log_likelihood(verdict["scores"], labels)
        log_likelihood = log_likelihood + perceived.log_likelihood(perceived_scores, perceived_labels)
        terms = [
            (_right_cases(verdict, labels), has_labelled_conclusion),
            (_right_cases(decision.verdict(inference, 0.0), labels), has_labelled_conclusion & model.layout.residual),
            (log_likelihood.exp() * cases.labelled, cases.labelled),
            (verdict["undetermined"].any(dim=1), torch.ones_like(has_labelled_conclusion)),
            (perceived_right.all(dim=1) & has_labelled_perception, has_labelled_perception),
        ]
        # F1 = 2·(true positives) / (predicted positives + actual positives)
        predicted, actual = verdict["holds"] & ~labels.isnan(), labels >= 0.5
        f1_parts = torch.stack([2 * (predicted & actual).sum(dim=0), predicted.sum(dim=0) + actual.sum(dim=0)])
        self.add(terms, f1_parts[:, :_CONCLUSIONS_REPORTED])


def _right_cases(verdict: Verdict, labels: Tensor) -> Tensor:
    """Return ``[cases]``, whether a case has a labelled conclusion and all such are decided rightly."""
    right = (verdict["holds"] == (labels >= 0.5)) & ~verdict["undetermined"]
    return (right | labels.isnan()).all(dim=1) & ~labels.isnan().all(dim=1)

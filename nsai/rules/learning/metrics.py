"""Scores of a split, exact on any number of devices."""

import torch
from torch import Tensor
from torchmetrics import Metric

from nsai.ratios import ratio_sums, ratios_of
from nsai.rules.cases import Cases, Verdict
from nsai.rules.engine.connectives import log_not
from nsai.rules.learning.choices import IMPOSSIBLE
from nsai.rules.learning.model import RuleModel

_RATIOS = ("accuracy", "accuracy_without_network", "score", "undetermined", "perception_accuracy")
_CONCLUSIONS_REPORTED = 30


class DecisionMetrics(Metric):
    """A case is right when each of its labelled conclusions is. An undetermined one is not right."""

    sums: Tensor  # [2, ratios]: numerators and denominators
    f1_sums: Tensor  # [2, conclusions]

    def __init__(self, conclusions: list[str]) -> None:
        super().__init__()
        self.conclusions = conclusions
        self.add_state("sums", torch.zeros(2, len(_RATIOS)), dist_reduce_fx="sum")
        self.add_state("f1_sums", torch.zeros(2, len(conclusions), dtype=torch.long), dist_reduce_fx="sum")

    def update(self, model: RuleModel, cases: Cases, verdict: Verdict) -> None:
        decision, inference = model.decision, verdict["inference"]
        labels, seen_labels = decision.of(cases.labels), model.perceived.of(cases.labels)
        known, true, seen_known = ~labels.isnan(), labels >= 0.5, ~seen_labels.isnan()
        judged, any_label = known.any(dim=1), cases.labelled

        def right(verdict: Verdict) -> Tensor:
            return judged & (((verdict["holds"] == true) & ~verdict["undetermined"]) | ~known).all(dim=1)

        log_seen = model.perceived.of(inference.log_lower)
        seen = log_seen - log_not(log_seen).clamp_min(IMPOSSIBLE) * model.perceived.alone
        seen_right = ((model.perceived.decide(seen) == (seen_labels >= 0.5)) | ~seen_known).all(dim=1)
        likelihood = decision.log_likelihood(verdict["scores"], labels) + model.perceived.log_likelihood(
            seen, seen_labels
        )
        ratios = [
            (right(verdict), judged),
            (right(decision.verdict(inference, 0.0)), judged & model.layout.residual),
            (likelihood.exp() * any_label, any_label),
            (verdict["undetermined"].any(dim=1), torch.ones_like(judged)),
            (seen_right & seen_known.any(dim=1), seen_known.any(dim=1)),
        ]
        self.sums += ratio_sums(ratios)
        said = verdict["holds"] & known
        self.f1_sums += torch.stack([2 * (said & true).sum(dim=0), said.sum(dim=0) + true.sum(dim=0)])

    def compute(self) -> dict[str, Tensor]:
        names = [*_RATIOS, *(f"f1/{name}" for name in self.conclusions[:_CONCLUSIONS_REPORTED])]
        return ratios_of(names, torch.cat([self.sums, self.f1_sums[:, :_CONCLUSIONS_REPORTED]], dim=1))

"""Decision thresholds from validation data."""

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from nsai.rules.learning.decision import Decision

_CANDIDATES = sorted((step / 4 for step in range(-16, 17) if step), key=abs)
_STANDARD_ERRORS = 2.0


class Calibration(Metric):
    """Collects a validation pass, and moves each threshold only where that mends clearly more cases than it breaks."""

    scores: list[Tensor]
    labels: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("scores", [], dist_reduce_fx="cat")
        self.add_state("labels", [], dist_reduce_fx="cat")

    def update(self, scores: Tensor, labels: Tensor) -> None:
        self.scores.append(scores)
        self.labels.append(labels)

    def compute(self) -> tuple[Tensor, Tensor]:
        return dim_zero_cat(self.scores), dim_zero_cat(self.labels)


def calibrated_offsets(decision: Decision, scores: Tensor, labels: Tensor) -> Tensor:
    """``[conclusions]``, from ``[cases, conclusions]`` scores and labels."""
    scores, labels = (part.reshape(-1, len(decision.ids)) for part in (scores, labels))
    offsets, candidates = torch.zeros_like(decision.offsets), scores.new_tensor([0, *_CANDIDATES])
    group_of = {column: group for group in map(Tensor.tolist, decision.groups) for column in group}
    for column in (~decision.fixed & ~labels.isnan().all(dim=0)).nonzero().view(-1).tolist():
        moved = scores[:, column, None] + candidates  # [cases, candidates]
        holds, known = labels[:, column, None] >= 0.5, ~labels[:, column, None].isnan()
        if column in group_of:
            rivals = [other for other in group_of[column] if other != column]
            top, rival = (scores + offsets)[:, rivals].max(dim=1, keepdim=True)
            right = holds.where(moved > top, labels[:, rivals].gather(1, rival) >= 0.5) & known
        else:
            right = ((moved >= 0) == holds) & known
        mended, broken = (right & ~right[:, :1]).sum(dim=0), (~right & right[:, :1]).sum(dim=0)
        gain = mended - broken
        offsets[column] = candidates[(gain * (gain > _STANDARD_ERRORS * (mended + broken).sqrt())).argmax()]
    return offsets

"""Sets the decision thresholds from validation data."""

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from nsai.rules.learning.decision import Decision

# From −4 to 4, smallest first: the first is 0, and of two equally good offsets the smaller wins.
_CANDIDATE_OFFSETS = sorted((step / 4 for step in range(-16, 17)), key=abs)
_STANDARD_ERRORS = 2.0


class Calibration(Metric):
    """Collects the scores and labels of a validation pass from all devices, for `calibrated_offsets`."""

    scores: list[Tensor]
    labels: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("scores", [], dist_reduce_fx="cat")
        self.add_state("labels", [], dist_reduce_fx="cat")

    def update(self, scores: Tensor, labels: Tensor) -> None:
        """Add one batch of ``[cases, conclusions]`` scores and labels."""
        self.scores.append(scores)
        self.labels.append(labels)

    def compute(self) -> tuple[Tensor, Tensor]:
        """Return the scores and the labels of all batches, each ``[cases, conclusions]``."""
        return dim_zero_cat(self.scores), dim_zero_cat(self.labels)


def calibrated_offsets(decision: Decision, scores: Tensor, labels: Tensor) -> Tensor:
    """Choose the offset to add to each conclusion's score, by a grid search over one conclusion at a time.

    An offset is taken only if it mends clearly more cases than it breaks, by McNemar's test:
    ``mended − broken > 2·√(mended + broken)``. Of those that pass, the one with the largest gain wins.

    Args:
        decision: Says which conclusions are classes of a group, and which are fixed and so get no offset.
        scores: ``[cases, conclusions]``, with no offsets added.
        labels: ``[cases, conclusions]``, with NaN where there is none.

    Returns:
        ``[conclusions]``, the new value for `Decision.offsets`.
    """
    scores = scores.reshape(-1, len(decision.ids))
    labels = labels.reshape(-1, len(decision.ids))
    offsets = torch.zeros_like(decision.offsets)
    candidates = scores.new_tensor(_CANDIDATE_OFFSETS)
    group_of = {column: group for group in map(Tensor.tolist, decision.groups) for column in group}
    # Labels of one class would be best met by a threshold that gives every case the same answer.
    adjustable = ~decision.fixed & (labels >= 0.5).any(dim=0) & (labels < 0.5).any(dim=0)
    for column in adjustable.nonzero().view(-1).tolist():
        shifted = scores[:, column, None] + candidates  # [cases, candidates]
        is_true = labels[:, column, None] >= 0.5
        if column in group_of:
            # The case is right if the class that wins is the true one: this class, or else its best rival.
            rivals = [other for other in group_of[column] if other != column]
            rival_score, best_rival = (scores + offsets)[:, rivals].max(dim=1, keepdim=True)
            rival_is_true = labels[:, rivals].gather(1, best_rival) >= 0.5
            correct = torch.where(shifted > rival_score, is_true, rival_is_true)
        else:
            correct = (shifted >= 0) == is_true
        is_labelled = ~labels[:, column, None].isnan()
        offsets[column] = candidates[_best_candidate(correct & is_labelled)]
    return offsets


def _best_candidate(correct: Tensor) -> Tensor:
    """Pick from ``[cases, candidates]`` outcomes the candidate with the largest significant gain over the first."""
    baseline = correct[:, :1]
    mended = (correct & ~baseline).sum(dim=0)
    broken = (~correct & baseline).sum(dim=0)
    gain = mended - broken
    significant = gain > _STANDARD_ERRORS * (mended + broken).sqrt()
    return gain.where(significant, 0).argmax()  # with none significant, this is the first

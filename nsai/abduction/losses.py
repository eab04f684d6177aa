import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.abduction.examples import ABSENT, Batch


def consistency_loss(
    batch: Batch, log_probs: Tensor, targets: Tensor, weight: float = 1.0, smoothing: float = 0.0
) -> Tensor:
    """The mean cross-entropy of the unlabelled inputs against their ``[batch, slots, symbols]`` targets."""
    unlabelled = batch.seen & (batch.labels == ABSENT)
    scale = unlabelled * (-weight / unlabelled.sum().clamp_min(1))
    if smoothing:
        targets = targets.lerp(targets.mean(dim=-1, keepdim=True), smoothing)
    return torch.dot(log_probs.flatten(), (targets * scale[..., None]).flatten())


def label_loss(batch: Batch, log_probs: Tensor, rehearsed: Tensor) -> Tensor:
    """The mean cross-entropy of the labelled inputs, those rehearsed included."""
    log_probs, labels = log_probs.flatten(0, 1), batch.labels.where(batch.seen, ABSENT).flatten()
    if batch.rehearsal:
        log_probs, labels = torch.cat([log_probs, rehearsed]), torch.cat([labels, batch.rehearsal.labels])
    total = F.nll_loss(log_probs, labels, ignore_index=ABSENT, reduction="sum")
    return total / (labels != ABSENT).sum().clamp_min(1)

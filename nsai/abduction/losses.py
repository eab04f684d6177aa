"""The two losses of abductive learning: one on the teacher's pseudo-labels, and one on real labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.abduction.examples import ABSENT, Batch


def consistency_loss(
    batch: Batch, log_probs: Tensor, targets: Tensor, weight: float = 1.0, smoothing: float = 0.0
) -> Tensor:
    """Compute the mean cross-entropy against soft targets, over the slots that have an input and no label.

    For N such slots i, it is ``−weight / N · Σᵢ Σₛ targets[i, s] · log_probs[i, s]``.

    Args:
        batch: Tells which slots count.
        log_probs: ``[batch, slots, symbols]``, the network's prediction.
        targets: ``[batch, slots, symbols]``, the pseudo-labels.
        weight: Multiplies the loss.
        smoothing: The fraction of each target that is spread evenly over the symbols.

    Returns:
        A scalar, which is 0 if no slot counts.
    """
    unlabelled = batch.seen & (batch.labels == ABSENT)
    slot_weights = unlabelled * (-weight / unlabelled.sum().clamp_min(1))  # [batch, slots]
    if smoothing:
        targets = targets.lerp(targets.mean(dim=-1, keepdim=True), smoothing)
    # All constants are folded into the targets, so that autograd has only one product to differentiate.
    return torch.dot(log_probs.flatten(), (targets * slot_weights[..., None]).flatten())


def label_loss(batch: Batch, log_probs: Tensor, rehearsed: Tensor) -> Tensor:
    """Compute the mean cross-entropy of the labelled inputs, those of the batch's rehearsal included.

    Args:
        batch: Gives the labels.
        log_probs: ``[batch, slots, symbols]``, the network's prediction.
        rehearsed: ``[count, symbols]``, its log-probabilities for the inputs of ``batch.rehearsal``.

    Returns:
        A scalar, which is 0 if no input has a label.
    """
    log_probs = log_probs.flatten(0, 1)
    labels = batch.labels.where(batch.seen, ABSENT).flatten()
    if batch.rehearsal:
        log_probs = torch.cat([log_probs, rehearsed])
        labels = torch.cat([labels, batch.rehearsal.labels])
    total = F.nll_loss(log_probs, labels, ignore_index=ABSENT, reduction="sum")
    return total / (labels != ABSENT).sum().clamp_min(1)

"""Evaluate a batch: check the network's readings against the knowledge, correct them, and score the network."""

import math

import torch
from torch import Tensor

from nsai.abduction.examples import ABSENT, Batch
from nsai.abduction.outputs import Evaluation
from nsai.abduction.reasoner import Reasoner
from nsai.abduction.teacher import mean_reading, restrict_to_labels


def raw_reading(batch: Batch, log_probs: Tensor) -> Tensor:
    """Take the network's most probable symbol in each slot that has an input, and the label in any other.

    Args:
        batch: The examples.
        log_probs: ``[batch, slots, symbols]``, the network's prediction.

    Returns:
        ``[batch, slots]`` symbol indices, with ``ABSENT`` on padding.
    """
    return log_probs.argmax(-1).where(batch.seen, batch.labels)


def without_input_labels(batch: Batch, log_probs: Tensor) -> Tensor:
    """Return the ``[batch, slots, symbols]`` log-weights from which the model's own answer is abduced.

    A slot with no input is fixed to its label. The label of an input is what the answer is scored against, so it is
    not used.
    """
    return restrict_to_labels(log_probs, batch.labels.masked_fill(batch.seen, ABSENT))


def evaluate(reasoner: Reasoner, batch: Batch, log_probs: Tensor, checks_only: bool = False) -> Evaluation:
    """Compute all that the metrics and the callbacks need of one batch of validation or test.

    Args:
        reasoner: Holds the knowledge.
        batch: The examples.
        log_probs: ``[batch, slots, symbols]``, the network's prediction.
        checks_only: Whether the knowledge only says which readings are valid, so that examples state no result.

    Returns:
        The raw and the corrected readings, and each example's score.
    """
    raw = raw_reading(batch, log_probs)
    consistent = [
        length > 0 and reasoner.explains(reading[:length], result)
        for reading, length, result in zip(raw.tolist(), batch.lengths, batch.results, strict=True)
    ]
    best = reasoner.abduce(without_input_labels(batch, log_probs), batch.results, batch.lengths, hard=True)
    score, explained = _score(reasoner, batch, log_probs)
    correctable = best.explained[:, None] & (raw != ABSENT)
    return Evaluation(
        log_probs=log_probs,
        raw=raw,
        corrected=best.posterior.argmax(-1).where(correctable, raw),
        consistent=raw.new_tensor(consistent).bool(),
        checked=_can_be_wrong(reasoner, batch, log_probs, checks_only),
        explained=explained,
        score=score,
    )


def _can_be_wrong(reasoner: Reasoner, batch: Batch, log_probs: Tensor, checks_only: bool) -> Tensor:
    """Return ``[batch]``, whether an example states a result, or is to be valid where some readings are not."""
    stated = batch.seen.new_tensor([result is not None for result in batch.results])
    if not checks_only or None not in batch.results:
        return stated
    uniform = torch.zeros_like(log_probs).log_softmax(-1) * batch.seen[..., None]
    log_share_valid = reasoner.abduce(without_input_labels(batch, uniform), batch.results, batch.lengths).log_weight
    return stated | ((log_share_valid < -1e-4) & (log_share_valid > -torch.inf))


def _score(reasoner: Reasoner, batch: Batch, log_probs: Tensor) -> tuple[Tensor, Tensor]:
    """Return each example's ``L + (L − L₀)``, a score that needs no true symbols, and whether a reading explains it.

    L is the log-likelihood under the network. L₀ is that under a baseline that ignores the inputs, and always predicts
    the network's average. L alone is perfect for a collapsed network, and the gain alone is blind to calibration.
    """
    baseline_log_probs = mean_reading(batch, log_probs).log() * batch.seen[..., None]
    likelihood = _log_likelihood(reasoner, batch, log_probs)
    baseline = _log_likelihood(reasoner, batch, baseline_log_probs)

    # A wrong or impossible result must not dominate the mean, so the floor is just below one uniform guess.
    floor = batch.seen.sum(dim=1) * -math.log(log_probs.shape[-1]) - 1
    return 2 * likelihood.maximum(floor) - baseline.maximum(floor), likelihood > -torch.inf


def _log_likelihood(reasoner: Reasoner, batch: Batch, log_probs: Tensor) -> Tensor:
    """Return the ``[batch]`` log-probability of each example's result and labels."""
    log_weights = restrict_to_labels(log_probs, batch.labels)
    of_result = reasoner.abduce(log_weights, batch.results, batch.lengths).log_weight

    # The knowledge is not asked about a lone labelled symbol, whose likelihood is that of its label.
    is_lone = torch.tensor(batch.lengths, device=of_result.device) == 0
    return log_weights[:, 0].logsumexp(-1).where(is_lone, of_result)

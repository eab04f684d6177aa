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


def evaluate(reasoner: Reasoner, batch: Batch, log_probs: Tensor) -> Evaluation:
    """Compute all that the metrics and the callbacks need of one batch of validation or test.

    Args:
        reasoner: Holds the knowledge.
        batch: The examples.
        log_probs: ``[batch, slots, symbols]``, the network's prediction.

    Returns:
        The raw and the corrected readings, and each example's score.
    """
    raw = raw_reading(batch, log_probs)
    consistent = [
        length > 0 and reasoner.explains(reading[:length], result)
        for reading, length, result in zip(raw.tolist(), batch.lengths, batch.results, strict=True)
    ]
    best = reasoner.abduce(restrict_to_labels(log_probs, batch.labels), batch.results, batch.lengths, hard=True)
    correctable = best.explained[:, None] & (raw != ABSENT)
    return Evaluation(
        log_probs=log_probs,
        raw=raw,
        corrected=best.posterior.argmax(-1).where(correctable, raw),
        consistent=raw.new_tensor(consistent).bool(),
        explained=best.explained,
        score=_score(reasoner, batch, log_probs),
    )


def _score(reasoner: Reasoner, batch: Batch, log_probs: Tensor) -> Tensor:
    """Return ``L + (L − L₀)`` for each example, a score that needs no true symbols.

    L is the log-likelihood under the network. L₀ is that under a baseline that ignores the inputs, and always predicts
    the network's average. L alone is perfect for a collapsed network, and the gain alone is blind to calibration.
    """
    baseline_log_probs = mean_reading(batch, log_probs).log() * batch.seen[..., None]
    likelihood = _log_likelihood(reasoner, batch, log_probs)
    gain = likelihood - _log_likelihood(reasoner, batch, baseline_log_probs)
    return likelihood + gain


def _log_likelihood(reasoner: Reasoner, batch: Batch, log_probs: Tensor) -> Tensor:
    """Return the ``[batch]`` log-probability of each example's result and labels."""
    log_weights = restrict_to_labels(log_probs, batch.labels)
    of_result = reasoner.abduce(log_weights, batch.results, batch.lengths).log_weight

    # The knowledge is not asked about a lone labelled symbol, whose likelihood is that of its label.
    is_lone = torch.tensor(batch.lengths, device=of_result.device) == 0
    likelihood = log_weights[:, 0].logsumexp(-1).where(is_lone, of_result)

    # A wrong or impossible result must not dominate the mean, so the floor is just below one uniform guess.
    uniform_guess = batch.seen.sum(dim=1) * -math.log(log_probs.shape[-1])
    return likelihood.maximum(uniform_guess - 1)

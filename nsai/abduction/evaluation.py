"""Judging a batch's raw readings, and correcting them."""

import math

import torch
from torch import Tensor

from nsai.abduction.examples import ABSENT, Batch
from nsai.abduction.outputs import Evaluation
from nsai.abduction.reasoner import Reasoner
from nsai.abduction.teacher import mean_reading, obeying


def raw_reading(batch: Batch, log_probs: Tensor) -> Tensor:
    """``[batch, slots]``: the network's choice where there is an input, and the label in a known slot."""
    return log_probs.argmax(-1).where(batch.seen, batch.labels)


def evaluate(reasoner: Reasoner, batch: Batch, log_probs: Tensor) -> Evaluation:
    raw = raw_reading(batch, log_probs)
    consistent = [
        length > 0 and reasoner.explains(reading[:length], result)
        for reading, length, result in zip(raw.tolist(), batch.lengths, batch.results, strict=True)
    ]
    best = reasoner.abduce(obeying(batch.labels, log_probs), batch.results, batch.lengths, hard=True)
    corrected = best.posterior.argmax(-1).where(best.explained[:, None] & (raw != ABSENT), raw)
    by_chance = mean_reading(batch, log_probs).log() * batch.seen[..., None]
    fit = _log_likelihood(reasoner, batch, log_probs)
    # The fit alone is perfect for a collapsed network, and the gain over chance alone is blind to calibration.
    score = fit + (fit - _log_likelihood(reasoner, batch, by_chance))
    return Evaluation(
        log_probs=log_probs,
        raw=raw,
        corrected=corrected,
        consistent=raw.new_tensor(consistent).bool(),
        explained=best.explained,
        score=score,
    )


def _log_likelihood(reasoner: Reasoner, batch: Batch, log_probs: Tensor) -> Tensor:
    """Of each example's result and labels; no less than that of one blind guess, so that bad rows weigh little."""
    weights = obeying(batch.labels, log_probs)
    likelihood = reasoner.abduce(weights, batch.results, batch.lengths).log_weight
    lone = torch.tensor(batch.lengths, device=likelihood.device) == 0
    blind_guess = batch.seen.sum(dim=1) * -math.log(log_probs.shape[-1])
    return weights[:, 0].logsumexp(-1).where(lone, likelihood).maximum(blind_guess - 1)

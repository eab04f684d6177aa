"""Make the pseudo-labels that the network trains on, from its own predictions and the knowledge."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from nsai.abduction.examples import ABSENT, Batch
from nsai.abduction.reasoner import Reasoner
from nsai.errors import require


class PseudoLabels(NamedTuple):
    """The soft targets for a batch."""

    targets: Tensor  # [batch, slots, symbols]
    explained: Tensor  # [batch], whether the knowledge had a consistent reading for the example


@dataclass(frozen=True)
class Teacher:
    """Turns the network's probabilities p into training targets, through which no gradient flows.

    Abduction weighs the readings that are consistent with an example's result and labels, and its posterior is
    blended with the network's own prediction::

        log w   = ramp · (log p − frequency_correction · log prior) / temperature
        targets = alpha · posterior(w) + (1 − alpha) · p

    The prior is the network's average prediction. The ramp rises from 0 to 1 early in training. An example that has
    no consistent reading gets the self-training target, ``softmax(log p / sharpening)``.

    Args:
        mode: Where unlabelled slots get their targets: from the knowledge, from self-training, or nowhere.
        inference: ``soft`` takes each slot's posterior marginal, and ``hard`` the most probable consistent reading.
        alpha: The weight of the posterior in the targets. The rest is the network's own prediction.
        temperature: Its values at the first and the last step of training. It changes linearly between them.
        frequency_correction: How far the prior is divided out before abduction. At 1, a symbol gains nothing from
            being predicted often, which keeps the network from collapsing onto one symbol.
        annealing: The fraction of training over which the ramp rises. Until it has, the posterior comes mostly
            from the knowledge alone, so that a random initialisation cannot pick a wrong fixed point.
        sharpening: The temperature of self-training.
    """

    mode: Literal["abduction", "self_training", "none"] = "abduction"
    inference: Literal["soft", "hard"] = "soft"
    alpha: float = 0.5
    temperature: tuple[float, float] = (0.8, 1.0)
    frequency_correction: float = 1.0
    annealing: float = 0.1
    sharpening: float = 0.5

    def __post_init__(self) -> None:
        require(0 <= self.alpha <= 1, f"teacher.alpha must be between 0 and 1, not {self.alpha}.")
        require(min(self.temperature) > 0, f"teacher.temperature must be above 0, not {self.temperature}.")
        require(0 <= self.annealing < 1, f"teacher.annealing must be from 0 to below 1, not {self.annealing}.")
        require(0 < self.sharpening < 1, f"teacher.sharpening must be between 0 and 1, not {self.sharpening}.")

    @torch.no_grad()
    def teach(
        self, reasoner: Reasoner, batch: Batch, log_probs: Tensor, frequencies: Tensor, progress: float
    ) -> PseudoLabels:
        """Compute the targets for every slot of a batch.

        Args:
            reasoner: Holds the knowledge.
            batch: Gives the results and the labels.
            log_probs: ``[batch, slots, symbols]``, the network's prediction.
            frequencies: ``[symbols]``, a running mean of the network's probabilities over the data.
            progress: From 0 at the first step of training to 1 at the last.

        Returns:
            The targets, and which examples the knowledge explained. Outside ``abduction`` mode it explains none.
        """
        sharpened = (log_probs / self.sharpening).softmax(-1)
        if self.mode != "abduction":
            targets = sharpened if self.mode == "self_training" else torch.zeros_like(sharpened)
            return PseudoLabels(targets, explained=torch.zeros_like(batch.ids, dtype=torch.bool))

        # The running mean alone lags, and makes the network oscillate. The batch's mean alone misses rare symbols.
        prior = frequencies.lerp(mean_reading(batch, log_probs), 0.5)
        log_weights = torch.sub(log_probs, prior.log_(), alpha=self.frequency_correction)
        log_weights.mul_(self._inverse_temperature(progress))
        log_weights = restrict_to_labels(log_weights, batch.labels)

        abduction = reasoner.abduce(log_weights, batch.results, batch.lengths, hard=self.inference == "hard")
        blended = log_probs.exp().lerp_(abduction.posterior, self.alpha)
        explained = abduction.explained
        return PseudoLabels(blended.where(explained[:, None, None], sharpened), explained)

    def _inverse_temperature(self, progress: float) -> float:
        """Return ``ramp / temperature`` at this point of training."""
        ramp = progress / self.annealing if progress < self.annealing else 1.0
        first, last = self.temperature
        return ramp / (first + (last - first) * progress)


def mean_reading(batch: Batch, log_probs: Tensor) -> Tensor:
    """Average the network's probabilities over the slots that have an input.

    Args:
        batch: Tells which slots have an input.
        log_probs: ``[batch, slots, symbols]``.

    Returns:
        ``[symbols]`` probabilities. Each is at least 1e-6, so that its logarithm is finite.
    """
    probs = log_probs.flatten(0, 1).index_select(0, batch.cells).exp_()
    return probs.mean(dim=0).clamp_min_(1e-6)


def restrict_to_labels(log_weights: Tensor, labels: Tensor) -> Tensor:
    """Rule out, in each labelled slot, every symbol but the label.

    Args:
        log_weights: ``[batch, slots, symbols]``.
        labels: ``[batch, slots]``, with ``ABSENT`` where a slot has no label.

    Returns:
        A copy of the weights, with ``-inf`` for the symbols that are ruled out.
    """
    labels = labels[..., None]
    is_other_symbol = labels != torch.arange(log_weights.shape[-1], device=labels.device)
    return log_weights.masked_fill(is_other_symbol & (labels != ABSENT), -torch.inf)

"""From the network's reading and the knowledge to the targets that it trains on."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from nsai.abduction.examples import ABSENT, Batch
from nsai.abduction.reasoner import Reasoner
from nsai.errors import require


class PseudoLabels(NamedTuple):
    targets: Tensor  # [batch, slots, symbols]
    explained: Tensor  # [batch], whether the knowledge had a reading for the example


@dataclass(frozen=True)
class Teacher:
    """``targets = α·rule + (1 − α)·image``, with no gradient through them.

    Args:
        mode: Where unlabelled slots get targets: from the knowledge, from the network's own sharpened
            reading, or nowhere.
        inference: ``soft`` takes each slot's posterior marginal, ``hard`` the most probable consistent reading.
        alpha: The share of the knowledge in the targets. The rest is the network's own reading.
        temperature: Divides the network's logits before abduction, from the first step to the last.
        frequency_correction: How far the network's own symbol frequencies are divided out of its reading
            before abduction. At 1, a reading gains nothing from being
            the network's habit, which is what keeps it from collapsing onto one symbol.
        annealing: The share of training over which the network's reading fades into abduction. Until it has,
            targets come mostly from the knowledge alone, so that a random start cannot pick a wrong fixed point.
        sharpening: The temperature of self-training, used for an example that the knowledge cannot explain.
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
        """Targets for every slot.

        Args:
            reasoner: Holds the knowledge.
            batch: Gives the results and labels.
            log_probs: ``[batch, slots, symbols]``, the network's reading.
            frequencies: ``[symbols]``, its average reading over the data.
            progress: From 0 at the first step of training to 1 at the last.
        """
        own = (log_probs / self.sharpening).softmax(-1)
        if self.mode != "abduction":
            targets = own if self.mode == "self_training" else torch.zeros_like(own)
            return PseudoLabels(targets, torch.zeros_like(batch.ids, dtype=torch.bool))
        # The running mean alone lags, and sets the network swinging; the batch's alone misses rare symbols.
        habit = frequencies.lerp(mean_reading(batch, log_probs), 0.5)
        evidence = torch.sub(log_probs, habit.log_(), alpha=self.frequency_correction)
        first, last = self.temperature
        trust = progress / self.annealing if progress < self.annealing else 1.0
        weights = obeying(batch.labels, evidence.mul_(trust / (first + (last - first) * progress)))
        found = reasoner.abduce(weights, batch.results, batch.lengths, hard=self.inference == "hard")
        explained = found.explained
        return PseudoLabels(
            log_probs.exp().lerp_(found.posterior, self.alpha).where(explained[:, None, None], own), explained
        )


def mean_reading(batch: Batch, log_probs: Tensor) -> Tensor:
    """``[symbols]``, the network's average distribution over the batch's inputs."""
    return log_probs.flatten(0, 1).index_select(0, batch.cells).exp_().mean(dim=0).clamp_min_(1e-6)


def obeying(labels: Tensor, log_weights: Tensor) -> Tensor:
    """The weights, with all but its label ruled out in each labelled slot."""
    labels = labels[..., None]
    others = labels != torch.arange(log_weights.shape[-1], device=labels.device)
    return log_weights.masked_fill(others & (labels != ABSENT), -torch.inf)

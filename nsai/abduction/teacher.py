"""From the network's reading and the knowledge to the targets that it trains on."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from nsai.abduction.examples import ABSENT, Batch
from nsai.abduction.reasoner import Reasoner
from nsai.errors import require


class Lesson(NamedTuple):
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
            before abduction, from the first step to the last. At 1, a reading gains nothing from being
            the network's habit, which is what keeps it from collapsing onto one symbol.
        sharpening: The temperature of self-training, used for an example that the knowledge cannot explain.
    """

    mode: Literal["abduction", "self_training", "none"] = "abduction"
    inference: Literal["soft", "hard"] = "soft"
    alpha: float = 0.5
    temperature: tuple[float, float] = (0.8, 1.0)
    frequency_correction: tuple[float, float] = (1.0, 0.0)
    sharpening: float = 0.5

    def __post_init__(self) -> None:
        require(0 <= self.alpha <= 1, f"teacher.alpha must be between 0 and 1, not {self.alpha}.")
        require(min(self.temperature) > 0, f"teacher.temperature must be above 0, not {self.temperature}.")
        require(0 < self.sharpening < 1, f"teacher.sharpening must be between 0 and 1, not {self.sharpening}.")

    @torch.no_grad()
    def teach(
        self, reasoner: Reasoner, batch: Batch, log_probs: Tensor, frequencies: Tensor, progress: float
    ) -> Lesson:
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
            return Lesson(targets, torch.zeros_like(batch.ids, dtype=torch.bool))
        evidence = torch.sub(log_probs, frequencies.log(), alpha=_between(self.frequency_correction, progress))
        weights = obeying(batch.labels, evidence.div_(_between(self.temperature, progress)))
        found = reasoner.abduce(weights, batch.results, batch.lengths, hard=self.inference == "hard")
        explained = found.explained
        return Lesson(
            log_probs.exp().lerp_(found.posterior, self.alpha).where(explained[:, None, None], own), explained
        )


def obeying(labels: Tensor, log_weights: Tensor) -> Tensor:
    """The weights, with all but its label ruled out in each labelled slot."""
    labels = labels[..., None]
    others = labels != torch.arange(log_weights.shape[-1], device=labels.device)
    return log_weights.masked_fill(others & (labels != ABSENT), -torch.inf)


def _between(ends: tuple[float, float], progress: float) -> float:
    return ends[0] + (ends[1] - ends[0]) * progress

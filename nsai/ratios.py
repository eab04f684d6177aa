"""Scores that are kept as a numerator and a denominator, which add up exactly across batches and ranks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric


class Count(NamedTuple):
    """How many cases a score rests on."""

    number: int
    unit: str  # what they are, as a regular plural

    def __str__(self) -> str:
        return f"{self.number} {self.unit.removesuffix('s') if self.number == 1 else self.unit}"


class RatioMetric(Metric):
    """Named scores of the form ``Σ numerator terms / Σ denominator terms``.

    A subclass's ``update`` works out the terms of a batch, and passes them to `add`.

    Args:
        units: For each score's name, what its denominator counts, such as ``cases``.
    """

    sums: Tensor  # [2, scores]: the numerators and the denominators

    def __init__(self, units: Mapping[str, str]) -> None:
        super().__init__()
        self.names, self.units = list(units), dict(units)
        self.add_state("sums", torch.zeros(2, len(units)), dist_reduce_fx="sum")

    def update(self, terms: Mapping[str, tuple[float, float]]) -> None:
        """Count one observation, given as the numerator and the denominator of any of the scores."""
        self.add_numbers(terms)

    def add_numbers(self, terms: Mapping[str, tuple[float, float]]) -> None:
        """Add a numerator and a denominator to each of the named scores."""
        self.sums += self.sums.new_tensor([terms.get(name, (0, 0)) for name in self.names]).T

    def add(self, terms: Sequence[tuple[Tensor, Tensor]], columns: Tensor) -> None:
        """Add a batch to all scores.

        Args:
            terms: For each of the first scores, the terms of its numerator and of its denominator, in any shape.
            columns: ``[2, scores]``, the numerators and denominators of the scores that follow those.
        """
        totals = torch.stack([torch.stack([part.sum().float() for part in pair]) for pair in terms], dim=1)
        totals = torch.cat([totals, columns], dim=1)
        self.sums[:, : totals.shape[1]] += totals

    def compute(self) -> dict[str, Tensor]:
        """Return each score by name. A score that had nothing to count is left out."""
        return {name: total / count for name, (total, count) in zip(self.names, self.sums.T, strict=True) if count}

    def counts(self) -> dict[str, Count]:
        """Return how many cases each score rests on, over all ranks. All ranks must call this."""
        with self.sync_context():
            return self.counts_of_state()

    def counts_of_state(self) -> dict[str, Count]:
        """Read the counts off the present state. They are the denominators, unless a subclass knows better."""
        numbers = self.sums[1].tolist()
        return {name: Count(round(n), self.units[name]) for name, n in zip(self.names, numbers, strict=True)}

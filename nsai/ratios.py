"""Scores kept as a numerator and a denominator, which add up exactly across batches and ranks."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor


def ratio_sums(pairs: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """``[2, scores]``, from each score's numerator terms and denominator terms."""
    return torch.stack([torch.stack([terms.sum().float() for terms in pair]) for pair in pairs], dim=1)


def ratios_of(names: Sequence[str], sums: Tensor) -> dict[str, Tensor]:
    """A score with nothing to count is left out."""
    return {name: total / count for name, (total, count) in zip(names, sums.T, strict=True) if count}

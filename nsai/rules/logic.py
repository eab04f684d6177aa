"""The connectives, on log-confidences laid out as ``[items, batch]``. False is ``-inf`` and true is 0."""

from typing import Any

import torch
from torch import Tensor

_LINEAR_BELOW = -20.0  # under e^-20, a noisy-OR is a sum to within float32
_FLOOR = -1e30


def log_not(log_p: Tensor) -> Tensor:
    """``log(1 − p)``."""
    return _Not.apply(log_p)  # type: ignore[no-untyped-call]


def weakened(log_p: Tensor, strengths: Tensor) -> Tensor:
    """``log(1 − s·(1 − p))``, for ``[items]`` strengths below 1."""
    return torch.addcmul(1 - strengths[:, None], log_p.exp(), strengths[:, None]).clamp_max(1).log()


def log_and(log_p: Tensor, groups: Tensor, count: int) -> Tensor:
    """``[count, batch]``, the product of the items in each group. ``groups`` gives each item's."""
    return _Sum.apply(log_p, groups, count)  # type: ignore[no-untyped-call]


def log_or(log_p: Tensor, groups: Tensor, count: int) -> Tensor:
    """``[count, batch]``, the noisy-OR ``1 − ∏(1 − p)`` of each group, however small its items are."""
    return _NoisyOr.apply(log_p, groups, count)  # type: ignore[no-untyped-call]


def log_max(log_p: Tensor, groups: Tensor, count: int) -> Tensor:
    start = log_p.new_full((count, log_p.shape[1]), -torch.inf)
    return start.scatter_reduce(0, groups[:, None].expand_as(log_p), log_p, "amax")


def log_at_least(log_p: Tensor, needed: Tensor, most_needed: int) -> Tensor:
    """``[rules, batch]``, the chance that ``needed`` or more of ``[premises, rules, batch]`` premises hold."""
    holds, fails = log_p.clamp_min(_FLOOR), log_not(log_p).clamp_min(_FLOOR)  # finite, for the gradient's sake
    certain = torch.zeros_like(log_p[:1])
    reached = torch.full_like(certain, _FLOOR).expand(most_needed, -1, -1)  # at least 1, 2, ... so far
    for yes, no in zip(holds, fails, strict=True):
        reached = torch.logaddexp(yes + torch.cat([certain, reached[:-1]]), no + reached)
    chance = reached[needed - 1, torch.arange(len(needed), device=needed.device)]
    return chance.clamp_max(0).masked_fill(chance < _FLOOR / 2, -torch.inf)


def _odds(log_p: Tensor) -> Tensor:
    """``p / (1 − p)``, from which ``log(1 − p) = −log1p(odds)`` is accurate at both ends."""
    return log_p.abs().expm1_().reciprocal_()


def _summed(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, values.shape[1]).index_add_(0, groups, values)


class _Sum(torch.autograd.Function):
    """``index_add``, which would keep its large input for a backward pass that does not need it."""

    @staticmethod
    def forward(context: Any, values: Tensor, groups: Tensor, count: int) -> Tensor:
        context.groups = groups
        return _summed(values, groups, count)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, context.groups), None, None


class _Not(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, log_p: Tensor) -> Tensor:
        context.odds = _odds(log_p)
        return context.odds.log1p().neg_()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return (gradient * context.odds).nan_to_num_(0, 0, 0).neg_()  # at certainty, there is no slope to follow


class _NoisyOr(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, log_p: Tensor, groups: Tensor, count: int) -> Tensor:
        # Where all of a group is tiny, scale it up, combine, and scale the result back down.
        peak = log_max(log_p, groups, count).clamp_min_(_FLOOR)
        lifted = peak.clamp_min(_LINEAR_BELOW)
        odds = _odds(peak.index_select(0, groups).sub_(log_p).sub_(lifted.index_select(0, groups)))
        against = _odds(_summed(odds.log1p(), groups, count))
        context.saved = odds, against, groups
        return peak.sub_(lifted).sub_(against.log1p())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        odds, against, groups = context.saved
        # The slope is 0·∞ only for an item that is certain, or in a group that is wholly false.
        slope = against.index_select(0, groups).mul_(odds).nan_to_num_(1, 1)
        return slope.mul_(gradient.index_select(0, groups)), None, None

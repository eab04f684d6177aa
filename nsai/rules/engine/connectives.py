"""The logical connectives, on log-confidences laid out as ``[items, batch]``. False is ``-inf`` and true is 0.

A connective combines each group of items into one value. It returns the ``[groups, batch]`` values and a function
that computes their ``[items, batch]`` derivatives: that of each group's log-value by each of its items' log-values.
The derivatives are written by hand, because autograd would spend several times as long on these small tensors.

The product AND is missing here, because in log space it is a sum, which `Bags.sums` computes. As in torch, a name
that ends in an underscore works in place.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from nsai.rules.engine.indices import Bags

Derivatives = Callable[[], Tensor]
"""Computes a connective's derivatives on demand, so that a pass with no gradients does not pay for them."""

_LINEAR_BELOW = -20.0  # under e^-20, a noisy-OR is a sum to within float32
_HUGE = 1e30
_MOST_PADDED_VALUES = 2**16


def negation(log_p: Tensor) -> tuple[Tensor, Derivatives]:
    """Compute ``log(1 − p)`` of each item.

    The derivative is ``−p / (1 − p)``. Where p is 1 that is infinite, and 0 is given in its place.
    """
    odds = _odds_(log_p.abs())
    return odds.log1p().neg_(), lambda: torch.threshold_(-odds, -_HUGE, 0)


def log_not(log_p: Tensor) -> Tensor:
    """Compute ``log(1 − p)`` of a tensor of any shape. This is `negation` as an ordinary differentiable function."""
    return _LogNot.apply(log_p)  # type: ignore[no-untyped-call]


def noisy_or(log_p: Tensor, groups: Bags) -> tuple[Tensor, Derivatives]:
    """Compute each group's noisy-OR, ``q = 1 − ∏(1 − pᵢ)``, accurately however small the items are.

    The derivative of ``log q`` by ``log pᵢ`` is ``pᵢ / (1 − pᵢ) · (1 − q) / q``.
    """
    # Where all of a group is tiny, scale it up, combine, and scale the result back down.
    log_scale = _group_max(log_p, groups).sub_(_LINEAR_BELOW).clamp_(-_HUGE, 0)
    odds = _odds_(groups.broadcast(log_scale).sub_(log_p))  # pᵢ / (1 − pᵢ)
    odds_against = _odds_(groups.sums(odds.log1p()))  # (1 − q) / q

    def derivatives() -> Tensor:
        # The product is 0·∞ only for an item that is certain, or in a group that is wholly false.
        return groups.broadcast(odds_against).mul_(odds).nan_to_num_(1, 1)

    return log_scale.sub_(odds_against.log1p()), derivatives


def maximum(log_p: Tensor, groups: Bags) -> tuple[Tensor, Derivatives]:
    """Compute each group's maximum. Items that tie share the derivative equally, unless they are false."""
    largest = _group_max(log_p, groups)

    def derivatives() -> Tensor:
        # For a false item in a false group the difference is NaN, so it does not count as a tie.
        ties = (groups.broadcast(largest).sub_(log_p) == 0).to(largest.dtype)
        return ties.div_(groups.broadcast(groups.sums(ties).clamp_min_(1)))

    return largest, derivatives


def minimum(log_p: Tensor, groups: Bags) -> tuple[Tensor, Derivatives]:
    """Compute each group's minimum. Ties are treated as in `maximum`."""
    negated, derivatives = maximum(-log_p, groups)
    return -negated, derivatives


def kth_largest(log_p: Tensor, groups: Bags, needed: Tensor) -> tuple[Tensor, Derivatives]:
    """Pick each group's ``needed``-th largest item, which is what m-of-n means under min and max.

    All groups must have the same size. ``needed`` is ``[groups]``, and counts from 1.
    """
    items = log_p.unflatten(0, (groups.count, -1))  # [groups, size, batch]
    chosen = items.argsort(dim=1, descending=True).take_along_dim(needed[:, None, None] - 1, dim=1)
    return items.gather(1, chosen)[:, 0], lambda: torch.zeros_like(items).scatter_(1, chosen, 1).flatten(0, 1)


def at_least(log_p: Tensor, groups: Bags, needed: Tensor, most_needed: int) -> tuple[Tensor, Derivatives]:
    """Compute the probability that ``needed`` or more of each group's independent items hold.

    This is the tail of a Poisson binomial distribution, by dynamic programming over the count of items that hold::

        P(at least m hold) = Σᵢ pᵢ · P(exactly m − 1 of the items before i hold)

    Args:
        log_p: ``[items, batch]``.
        groups: The items of each group. All groups must have the same size.
        needed: ``[groups]``, each group's m.
        most_needed: The largest m, as a number, so that the host need not read it from the device.
    """

    def by_position(items: Tensor) -> Tensor:
        return items.unflatten(0, (groups.count, -1)).transpose(0, 1)  # [size, groups, batch]

    log_holds = by_position(log_p)
    log_fails = by_position(negation(log_p)[0])
    counts = torch.arange(most_needed, device=log_p.device)[:, None, None]
    # A group that needs fewer starts from a higher count, so that the last count is always one short of enough.
    head_start = torch.zeros_like(log_holds[0]).where(counts == most_needed - needed[:, None], -torch.inf)
    one_short = torch.empty_like(log_holds)
    for row, before in zip(one_short, _count_distributions(log_holds, log_fails, head_start), strict=True):
        row.copy_(before[-1])
    log_enough = one_short.add_(log_holds).logsumexp(0).clamp_max_(0)

    def derivatives() -> Tensor:
        # An item decides the outcome where the others, before and after it, are together one short.
        from_zero = torch.zeros_like(log_holds[0]).where(counts == 0, -torch.inf)
        before = torch.stack(list(_count_distributions(log_holds, log_fails, head_start)))
        after = torch.stack(list(_count_distributions(log_holds.flip(0), log_fails.flip(0), from_zero)))
        after = after.flip(0, 1)  # back to the items' order, and each count beside the one that completes it
        shares = exp_(before.add_(after).add_((log_holds - log_enough)[:, None])).sum(dim=1)
        return shares.nan_to_num_(0, 0).transpose(0, 1).flatten(0, 1)

    return log_enough, derivatives


def exp_(log_p: Tensor) -> Tensor:
    """Exponentiate in place. On a CPU, torch's own is up to twenty times slower where values are false or tiny."""
    return log_p.mul_(1 / math.log(2)).exp2_()


def segment_max(values: Tensor, segments: Tensor, count: int, floor: float) -> Tensor:
    """Take the maximum over the rows of each segment.

    Args:
        values: ``[items, batch]``.
        segments: ``[items]``, the segment of each row.
        count: The number of segments.
        floor: The lowest possible result, which is also that of an empty segment.

    Returns:
        ``[count, batch]``.
    """
    # index_reduce_ would take the segments as they are, but CUDA refuses it in deterministic mode.
    index = segments.unsqueeze(1).expand_as(values)
    return values.new_full((count, values.shape[1]), floor).scatter_reduce_(0, index, values, "amax")


def _group_max(log_p: Tensor, groups: Bags) -> Tensor:
    """Take the ``[groups, batch]`` maximum of each group's items, which is false for an empty group."""
    # On several CPU threads, `segment_max` first sorts its index, which costs more than padding a small table does.
    if 0 < groups.padded_size * log_p.shape[1] <= _MOST_PADDED_VALUES:
        return log_p.index_select(0, groups.padded).view(-1, groups.count, log_p.shape[1]).amax(0)
    return segment_max(log_p, groups.owners, groups.count, -torch.inf)


def _count_distributions(log_holds: Tensor, log_fails: Tensor, distribution: Tensor) -> Iterator[Tensor]:
    """Yield, before each item, the ``[counts, groups, batch]`` log-probability that exactly so many have held."""
    for holds, fails in zip(log_holds[:-1], log_fails[:-1], strict=True):
        yield distribution
        one_more = distribution[:-1] + holds
        distribution = distribution + fails
        above_zero = distribution[1:]
        torch.logaddexp(above_zero, one_more, out=above_zero)
    yield distribution


def _odds_(minus_log_p: Tensor) -> Tensor:
    """Turn ``−log p`` into ``p / (1 − p)``. From that, ``log(1 − p) = −log1p(odds)`` is accurate at both ends."""
    return minus_log_p.expm1_().reciprocal_()


class _LogNot(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, log_p: Tensor) -> Tensor:
        values, context.derivatives = negation(log_p)
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return context.derivatives().mul_(gradient)

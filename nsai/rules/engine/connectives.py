"""The connectives, on log-confidences laid out as ``[items, batch]``. False is ``-inf`` and true is 0.

Each combines groups of items, and returns its values with a function for their slopes: the derivative of an
item's group by that item. Autograd would spend several times as long on these small tensors.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from nsai.rules.engine.indices import Bags

Slopes = Callable[[], Tensor]

_LINEAR_BELOW = -20.0  # under e^-20, a noisy-OR is a sum to within float32
_HUGE = 1e30

warnings.filterwarnings("ignore", r"index_reduce\(\) is in beta")


def negation(log_p: Tensor) -> tuple[Tensor, Slopes]:
    """``1 − p`` of each item. At certainty there is no slope to follow."""
    odds = _odds_(log_p.abs())
    return odds.log1p().neg_(), lambda: torch.threshold_(-odds, -_HUGE, 0)


def log_not(log_p: Tensor) -> Tensor:
    """``log(1 − p)``, for autograd."""
    return _Not.apply(log_p)  # type: ignore[no-untyped-call]


def noisy_or(log_p: Tensor, groups: Bags) -> tuple[Tensor, Slopes]:
    """``1 − ∏(1 − p)``, however small the items are."""
    # Where all of a group is tiny, scale it up, combine, and scale the result back down.
    scale = peaks(log_p, groups.owners, groups.count, -_HUGE).sub_(_LINEAR_BELOW).clamp_max_(0)
    odds = _odds_(groups.spread(scale).sub_(log_p))
    against = _odds_(groups.sums(odds.log1p()))
    # The slope is 0·∞ only for an item that is certain, or in a group that is wholly false.
    return scale.sub_(against.log1p()), lambda: groups.spread(against).mul_(odds).nan_to_num_(1, 1)


def most(log_p: Tensor, groups: Bags) -> tuple[Tensor, Slopes]:
    """The maximum. Items that tie share its slope, unless they are false."""
    peak = peaks(log_p, groups.owners, groups.count, -torch.inf)

    def slopes() -> Tensor:
        ties = (groups.spread(peak).sub_(log_p) == 0).to(peak.dtype)
        return ties.div_(groups.spread(groups.sums(ties).clamp_min_(1)))

    return peak, slopes


def least(log_p: Tensor, groups: Bags) -> tuple[Tensor, Slopes]:
    peak, slopes = most(-log_p, groups)
    return -peak, slopes


def ranked(log_p: Tensor, groups: Bags, needed: Tensor) -> tuple[Tensor, Slopes]:
    """Each group's ``needed``-th largest. The groups are of one size."""
    votes = log_p.unflatten(0, (groups.count, -1))
    chosen = votes.argsort(dim=1, descending=True).take_along_dim(needed[:, None, None] - 1, dim=1)
    return votes.gather(1, chosen)[:, 0], lambda: torch.zeros_like(votes).scatter_(1, chosen, 1).flatten(0, 1)


def at_least(log_p: Tensor, groups: Bags, needed: Tensor, most_needed: int) -> tuple[Tensor, Slopes]:
    """The chance that ``needed`` or more of a group's items hold. The groups are of one size."""
    holds, fails = (part.unflatten(0, (groups.count, -1)).transpose(0, 1) for part in (log_p, negation(log_p)[0]))
    counts = torch.arange(most_needed, device=log_p.device)[:, None, None]
    # A group that needs fewer has a head start, so that the last count is always one short of enough.
    head_start = torch.zeros_like(holds[0]).where(counts == most_needed - needed[:, None], -torch.inf)
    one_short = torch.empty_like(holds)
    for chance, before in zip(one_short, _tallies(holds, fails, head_start), strict=True):
        chance.copy_(before[-1])
    enough = one_short.add_(holds).logsumexp(0).clamp_max_(0)

    def slopes() -> Tensor:
        """An item counts where the others, before and after it, are one short."""
        no_start = torch.zeros_like(holds[0]).where(counts == 0, -torch.inf)
        before = torch.stack(list(_tallies(holds, fails, head_start)))
        after = torch.stack(list(_tallies(holds.flip(0), fails.flip(0), no_start))).flip(0, 1)
        shares = exp_(before.add_(after).add_((holds - enough)[:, None])).sum(dim=1)
        return shares.nan_to_num_(0, 0).transpose(0, 1).flatten(0, 1)

    return enough, slopes


def exp_(log_p: Tensor) -> Tensor:
    """In place. On a CPU, torch's own is up to twenty times slower where values are false or tiny."""
    return log_p.mul_(1 / math.log(2)).exp2_()


def peaks(values: Tensor, groups: Tensor, count: int, floor: float) -> Tensor:
    """``[count, batch]``, the most of ``floor`` and each group's values. ``groups`` gives each item's."""
    return values.new_full((count, values.shape[1]), floor).index_reduce_(0, groups, values, "amax")


def _tallies(holds: Tensor, fails: Tensor, tally: Tensor) -> Iterator[Tensor]:
    """Before each item, the ``[counts, groups, batch]`` chance of each exact count so far."""
    for yes, no in zip(holds[:-1], fails[:-1], strict=True):
        yield tally
        raised, tally = tally[:-1] + yes, tally + no
        torch.logaddexp(upper := tally[1:], raised, out=upper)
    yield tally


def _odds_(minus_log_p: Tensor) -> Tensor:
    """``p / (1 − p)``, in place. From it, ``log(1 − p) = −log1p(odds)`` is accurate at both ends."""
    return minus_log_p.expm1_().reciprocal_()


class _Not(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, log_p: Tensor) -> Tensor:
        values, context.slopes = negation(log_p)
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return context.slopes().mul_(gradient)

"""What the engine returns."""

import functools

import torch
from torch import Tensor


class Inference:
    """Every fact's confidence as a lower and an upper bound, which differ only where an unknown input matters.

    Attributes:
        log_lower: ``[batch, facts]``, differentiable.
        log_upper: The same tensor, unless some input was unknown.
        converged: Whether every cycle reached its fixed point within ``max_steps``.
    """

    def __init__(
        self, found: Tensor, fired: list[Tensor], order: Tensor, bounded: bool, unsettled: list[Tensor]
    ) -> None:
        self.bounded, self.converged, self._unsettled = bounded, not unsettled, unsettled
        self.log_lower, self.log_upper = self._bounds(found)
        self._fired, self._order, self._columns = fired, order, len(found)

    @property
    def confidences(self) -> Tensor:
        """``[batch, facts]``, with NaN for a fact that hangs on an unknown.

        One that holds in any case (0.5 or more) has its lower bound.
        """
        lower = self.log_lower.exp()
        return within(lower, self.log_upper.exp()) if self.bounded else lower

    @functools.cached_property
    def firing(self) -> tuple[Tensor, Tensor]:
        """The bounds on each rule's value, ``[batch, rules]`` in the file's order, without gradient."""
        idle = self.log_lower.new_full((1, self._columns), -torch.inf)  # a rule for an observed fact
        return self._bounds(torch.cat([*self._fired, idle]).index_select(0, self._order).exp().T)

    @functools.cached_property
    def unsettled(self) -> frozenset[int]:
        """The rows of the batch in which a cycle was cut off."""
        columns = (column for moving in self._unsettled for column in moving.nonzero().view(-1).tolist())
        return frozenset(column % len(self.log_lower) for column in columns)

    def _bounds(self, values: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = values.tensor_split(2) if self.bounded else [values] * 2
        return lower, upper


def within(lower: Tensor, upper: Tensor) -> Tensor:
    """The one number that is reported for a pair of bounds."""
    return lower.masked_fill((upper - lower > 1e-6) & (lower < 0.5 - 5e-7), torch.nan)  # as shown, to six digits


def swap_bounds(table: Tensor) -> Tensor:
    """For ``[rows, 2·batch]``, lower bounds beside upper ones."""
    return table.roll(table.shape[1] // 2, dims=1)

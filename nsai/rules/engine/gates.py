"""The steps of a circuit. Each fills some rows of a table of log-confidences, and can pass gradients back."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from nsai.rules.engine.connectives import Slopes, exp_, negation
from nsai.rules.engine.indices import Bags
from nsai.rules.engine.inference import swap_bounds

Connective = Callable[[Tensor, Bags], tuple[Tensor, Slopes]]
Pullback = Callable[[Tensor, Tensor], object]
"""From the gradient of a gate's values, it fills in that of its items."""


class Sheet(NamedTuple):
    """What one pass through a circuit reads and fills in."""

    table: Tensor  # [rows, batch]
    log_weights: Tensor  # [rules]
    strengths: Tensor  # [weak edges]
    bounded: bool  # whether the batch is lower bounds beside upper ones
    fired: dict["Gate", Tensor]  # the [rules, batch] values of each `Conclusion`'s rules
    strength_gradients: dict["Gate", Tensor]  # each `Weakening`'s, which the backward pass leaves here


@dataclass(eq=False)
class Gate:
    """Combines groups of items. An item is the sum of some rows, which is their AND.

    Attributes:
        items: The rows of each item.
        groups: The items of each value.
        writes: The row of each value.
        connective: How a group combines. With none, each item is a value.
        span: Its part of the weights or strengths, if it takes any.
        cyclic: Whether its gradient goes round a cycle.
        sends: Its items' rows in the table of gradients.
        readers: For each value, the rows there of the items that read it.
    """

    items: Bags
    groups: Bags
    writes: Tensor
    connective: Connective | None = None
    span: slice | None = None
    cyclic: bool = False
    sends: slice = field(init=False)
    readers: Bags = field(init=False)

    def __call__(self, sheet: Sheet) -> Pullback:
        values, pullback = self.combine(self.items.sums(sheet.table), sheet)
        sheet.table.index_copy_(0, self.writes, values)
        return pullback

    def combine(self, items: Tensor, sheet: Sheet) -> tuple[Tensor, Pullback]:
        if self.connective is None:
            return items, lambda gradient, out: out.copy_(gradient)
        values, slopes = self.connective(items, self.groups)
        slopes = functools.cache(slopes) if self.cyclic else slopes
        return values, lambda gradient, out: torch.mul(self.groups.spread(gradient), slopes(), out=out)


class Conclusion(Gate):
    """Its items are rules, and its values their facts."""

    def combine(self, items: Tensor, sheet: Sheet) -> tuple[Tensor, Pullback]:
        sheet.fired[self] = items.add_(sheet.log_weights[self.span, None]) if self.span else items
        return super().combine(items, sheet)


class Negation(Gate):
    def combine(self, items: Tensor, sheet: Sheet) -> tuple[Tensor, Pullback]:
        # The least that `not x` can be comes from the most that x can be.
        crossed = swap_bounds if sheet.bounded else lambda rows: rows
        values, slopes = negation(items)
        return crossed(values), lambda gradient, out: torch.mul(crossed(gradient), slopes(), out=out)


class Weakening(Gate):
    """``1 − s·(1 − p)``, for premises of strength s below 1."""

    def combine(self, items: Tensor, sheet: Sheet) -> tuple[Tensor, Pullback]:
        p, strengths, found = exp_(items), sheet.strengths[self.span, None], sheet.strength_gradients

        def pullback(gradient: Tensor, out: Tensor) -> None:
            lack = torch.sub(p, 1, out=out)  # made again rather than kept, since premises outnumber all else
            gradient.div_((lack * strengths).add_(1))
            found[self] = lack.mul_(gradient).sum(dim=1)
            torch.mul(gradient, p, out=out).mul_(strengths)

        return (p - 1).mul_(strengths).log1p_(), pullback

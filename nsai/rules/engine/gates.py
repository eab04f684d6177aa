"""The gates of a circuit. Each fills some rows of the value table, and can pass gradients back to the rows it read.

`nsai.rules.engine.circuit` describes the value table and the gradient table.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from nsai.rules.engine.connectives import Derivatives, exp_, negation
from nsai.rules.engine.indices import Bags
from nsai.rules.engine.inference import swap_bounds

Connective = Callable[[Tensor, Bags], tuple[Tensor, Derivatives]]
Pullback = Callable[[Tensor, Tensor], object]
"""A gate's vector-Jacobian product. It takes the gradient of the gate's outputs, which it may overwrite, and writes
the gradient of the gate's items into its second argument."""


class PassState(NamedTuple):
    """The tensors that the gates read and write during one pass through a circuit."""

    table: Tensor  # [rows, batch], the value table of log-confidences
    log_weights: Tensor  # [rules], in the order of `Weights.rules`
    strengths: Tensor  # [edges], in the order of `Weights.edges`
    bounded: bool  # whether the first half of the batch has lower bounds and the second half upper ones
    rule_values: dict["Gate", Tensor]  # each `Conclusion` leaves the [rules, batch] log-values of its rules here
    strength_gradients: dict["Gate", Tensor]  # each `Weakening` leaves its own here during the backward pass


@dataclass(eq=False)
class Gate:
    """Computes many rows of the value table at once, in two steps.

    First it forms its items. An item is the sum of some rows of the table, which in log space is their AND. Then it
    combines each group of items into one output with its connective.

    Attributes:
        items: For each item, the rows of the value table to sum.
        groups: For each output, its items.
        output_rows: For each output, the row of the value table to write.
        connective: How a group combines. With ``None``, each item is an output as it stands.
        parameters: The gate's part of the weights or of the strengths, if it uses any.
        cyclic: Whether the gate is in a cycle, so that its pullback is called many times.
        gradient_rows: The rows of the gradient table that take the gradients of its items.
        readers: For each output, the rows of the gradient table that add up to the output's gradient.
        rules: For a `Conclusion`, the position in the file of each item's rule.
    """

    items: Bags
    groups: Bags
    output_rows: Tensor
    connective: Connective | None = None
    parameters: slice | None = None
    cyclic: bool = False
    gradient_rows: slice = field(init=False)
    readers: Bags = field(init=False)
    rules: Tensor = field(init=False)

    def __call__(self, state: PassState) -> Pullback:
        """Write the gate's outputs into the value table, and return the pullback of this evaluation."""
        outputs, pullback = self.combine(self.items.sums(state.table), state)
        state.table.index_copy_(0, self.output_rows, outputs)
        return pullback

    def combine(self, items: Tensor, state: PassState) -> tuple[Tensor, Pullback]:
        """Turn the ``[items, batch]`` log-values, which may be overwritten, into outputs.

        Returns:
            The ``[outputs, batch]`` log-values, and their pullback.
        """
        if self.connective is None:
            return items, lambda gradient, out: out.copy_(gradient)
        outputs, derivatives = self.connective(items, self.groups)
        if self.cyclic:
            derivatives = functools.cache(derivatives)
        return outputs, lambda gradient, out: torch.mul(self.groups.broadcast(gradient), derivatives(), out=out)


class Conclusion(Gate):
    """Derives facts from their rules. Each item is a rule's body, and each output is a fact."""

    def combine(self, items: Tensor, state: PassState) -> tuple[Tensor, Pullback]:
        """Multiply each body by its rule's weight, record the product, and combine the rules of each fact."""
        if self.parameters is not None:
            items.add_(state.log_weights[self.parameters, None])
        state.rule_values[self] = items
        return super().combine(items, state)


class Negation(Gate):
    """Negates facts. Each item is one fact, and gives one output."""

    def combine(self, items: Tensor, state: PassState) -> tuple[Tensor, Pullback]:
        """Compute ``1 − p``. The lower bound of ``not x`` comes from the upper bound of x, and the other way round."""
        swap = swap_bounds if state.bounded else lambda rows: rows
        outputs, derivatives = negation(items)
        return swap(outputs), lambda gradient, out: torch.mul(swap(gradient), derivatives(), out=out)


class Weakening(Gate):
    """Applies strengths below 1 to premises. Each item is one premise of one rule, and gives one output."""

    def combine(self, items: Tensor, state: PassState) -> tuple[Tensor, Pullback]:
        """Compute ``v = 1 − s·(1 − p)`` for strength s.

        The derivative of ``log v`` is ``s·p / v`` by ``log p``, and ``(p − 1) / v`` by s.
        """
        p = exp_(items)
        strengths = state.strengths[self.parameters, None]
        strength_gradients = state.strength_gradients  # a closure over `state` would keep the whole table alive

        def pullback(gradient: Tensor, out: Tensor) -> None:
            # This is computed again rather than kept, since premises outnumber all else. `out` is scratch space.
            p_minus_one = torch.sub(p, 1, out=out)
            gradient_over_v = gradient.div_((p_minus_one * strengths).add_(1))
            strength_gradients[self] = p_minus_one.mul_(gradient_over_v).sum(dim=1)
            torch.mul(gradient_over_v, p, out=out).mul_(strengths)

        return (p - 1).mul_(strengths).log1p_(), pullback

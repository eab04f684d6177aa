"""Gradients for a table of values that is filled in step by step.

Autograd would copy the whole table's gradient at each step, which makes a deep rule base quadratic.
Here each step keeps its own small graph, and one reverse sweep carries one table of gradients.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

_SPENT = 1e-7  # of the gradient that entered a cycle


class _Step(NamedTuple):
    """It holds its graph's ends and not their tensors, which would be most of the memory."""

    reads: Tensor
    writes: Tensor
    inputs: list[GradientEdge]  # the rows read, then the slices of the parameters that are learned
    slices: list[tuple[int, slice]]  # which those are
    output: GradientEdge
    turns: int


class Tape:
    """Records steps while gradients are wanted.

    Args:
        table: ``[rows, batch]``, the values so far, which the tape takes over.
        parameters: One-dimensional tensors, of which each step may take a slice.
    """

    def __init__(self, table: Tensor, parameters: tuple[Tensor, ...]) -> None:
        self._start, self._parameters = table, parameters
        self._recording = torch.is_grad_enabled() and any(t.requires_grad for t in (table, *parameters))
        self._steps: list[_Step] = []
        self.table = table.detach()
        self._read = table.detach().requires_grad_(self._recording)  # the same memory

    def step(
        self,
        compute: Callable[..., Tensor],
        reads: Tensor,
        writes: Tensor,
        spans: tuple[slice, ...] = (),
        turns: int = 1,
    ) -> None:
        """``table[writes] = compute(table[reads], *parameter slices)``.

        At the fixed point of a cycle, one step stands for all: the gradient goes round it up to ``turns`` times.
        """
        rows = self._read.index_select(0, reads)
        parts = [parameter[span] for parameter, span in zip(self._parameters, spans, strict=False)]
        output = compute(rows, *parts)
        self.table.index_copy_(0, writes, output.detach())
        if output.requires_grad:
            learned = [n for n, part in enumerate(parts) if part.requires_grad and len(part)]
            inputs = [get_gradient_edge(tensor) for tensor in (rows, *(parts[n] for n in learned))]
            slices = [(n, spans[n]) for n in learned]
            self._steps.append(_Step(reads, writes, inputs, slices, get_gradient_edge(output), turns))

    def finish(self) -> Tensor:
        """The table, differentiable in its starting values and the parameters."""
        if not self._recording:
            return self.table
        return _Sweep.apply(self._steps, self._start, *self._parameters)  # type: ignore[no-untyped-call]


class _Sweep(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, steps: list[_Step], table: Tensor, *parameters: Tensor) -> Tensor:
        context.steps, context.parameters = steps, parameters
        return table.detach()  # it shares its memory with the tape's, so it is already filled in

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        table = gradient.clone(memory_format=torch.contiguous_format)
        parameters = [torch.zeros_like(parameter) for parameter in context.parameters]
        for step in reversed(context.steps):
            arriving = table.index_select(0, step.writes)
            spent = _SPENT * arriving.abs().max() if step.turns > 1 else 0
            for _ in range(step.turns):
                of_rows, *of_slices = torch.autograd.grad([step.output], step.inputs, [arriving], retain_graph=True)
                table.index_fill_(0, step.writes, 0).index_add_(0, step.reads, of_rows)
                for (number, span), part in zip(step.slices, of_slices, strict=True):
                    parameters[number][span] += part
                if step.turns == 1 or (arriving := table.index_select(0, step.writes)).abs().max() <= spent:
                    break
        return None, table, *parameters

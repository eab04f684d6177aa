"""Gradients for a table of values that is filled in step by step.

Autograd would copy the whole table's gradient at each step, which makes a deep rule base quadratic.
Here each step keeps its own small graph, and one reverse sweep carries one table of gradients.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

_SPENT = 1e-7  # of the gradient that entered a cycle


class _Step(NamedTuple):
    reads: Tensor
    inputs: list[Tensor]  # the rows read, then the parameters
    output: Tensor
    writes: Tensor
    spans: tuple[slice, ...]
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
        recording = self._recording and torch.is_grad_enabled()
        inputs = [self.table.index_select(0, reads).requires_grad_(recording)]
        for parameter, span in zip(self._parameters, spans, strict=False):
            inputs.append(parameter.detach()[span].requires_grad_(recording and parameter.requires_grad))
        output = compute(*inputs)
        self.table.index_copy_(0, writes, output.detach())
        if recording:
            self._steps.append(_Step(reads, inputs, output, writes, spans, turns))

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
                _pass_back(step, arriving, table, parameters)
                if step.turns == 1 or (arriving := table.index_select(0, step.writes)).abs().max() <= spent:
                    break
        return None, table, *parameters


def _pass_back(step: _Step, arriving: Tensor, table: Tensor, parameters: list[Tensor]) -> None:
    wanted = [tensor for tensor in step.inputs if tensor.requires_grad]
    found = torch.autograd.grad(step.output, wanted, arriving, retain_graph=True, allow_unused=True)
    by_input = dict(zip(wanted, found, strict=True))
    table.index_fill_(0, step.writes, 0).index_add_(0, step.reads, found[0])
    for total, span, tensor in zip(parameters, step.spans, step.inputs[1:], strict=False):
        if (part := by_input.get(tensor)) is not None:
            total[span] += part

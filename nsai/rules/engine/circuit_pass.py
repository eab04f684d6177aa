"""One pass through a circuit, with its gradients as one node of autograd's graph.

Autograd would copy the whole table's gradient at each gate, which makes a deep rule base quadratic.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nsai.rules.engine.circuit import Circuit, Layer
from nsai.rules.engine.gates import Gate, Pullback, Sheet

_SETTLED = 1e-8  # below float32's resolution, so that no case gains from the turns that another takes
_SPARE_STEPS = 1000


class Sweep:
    """To be called once.

    Args:
        circuit: The gates.
        logs: Whether the inputs are log-confidences.
        bounded: Whether they are lower bounds followed by upper ones.
        max_steps: The most iterations of a cycle.

    Attributes:
        fired: The ``[rules, batch]`` log-values of each layer's rules.
        unsettled: For each cycle that was cut off, which of the batch were still changing.
    """

    def __init__(self, circuit: Circuit, logs: bool, bounded: bool, max_steps: int | None) -> None:
        self._circuit, self._logs, self._bounded, self._max_steps = circuit, logs, bounded, max_steps
        self._pullbacks: dict[Gate, Pullback] = {}
        self._strength_gradients: dict[Gate, Tensor] = {}
        self.fired: dict[Gate, Tensor] = {}
        self.unsettled: list[Tensor] = []

    def __call__(self, inputs: Tensor, log_weights: Tensor, strengths: Tensor) -> Tensor:
        """The ``[batch, facts]`` log-confidences, from inputs of that shape."""
        if torch.compiler.is_compiling():  # it cannot trace the closures that the gates keep for their slopes
            return torch.compiler.disable(self.__call__)(inputs, log_weights, strengths)
        self._recording = torch.is_grad_enabled() and (inputs.requires_grad or log_weights.requires_grad)
        if self._recording:
            return _Differentiable.apply(inputs, log_weights, strengths, self)  # type: ignore[no-untyped-call]
        return self.forward(inputs, log_weights, strengths)

    def forward(self, inputs: Tensor, log_weights: Tensor, strengths: Tensor) -> Tensor:
        circuit = self._circuit
        self._given = given = inputs.T.index_select(0, circuit.given)
        table = inputs.new_full((circuit.rows, len(inputs)), -torch.inf)
        table.index_copy_(0, circuit.given, given if self._logs else given.clamp(0, 1).log_())
        sheet = Sheet(table, log_weights, strengths, self._bounded, self.fired, self._strength_gradients)
        for layer in circuit.layers:
            if layer.cyclic:
                self._settle(layer, sheet)
            else:
                self._forward(layer, sheet)
        return table[: inputs.shape[1]].T.detach()

    def backward(self, gradient: Tensor, wanted: tuple[bool, ...]) -> tuple[Tensor | None, ...]:
        circuit, (batch, facts) = self._circuit, gradient.shape
        table = gradient.new_empty(circuit.gradient_rows, batch)
        table[:facts] = gradient.T
        for layer in reversed(circuit.layers):
            (self._circulate if layer.cyclic else self._backward)(layer, table)
        of_inputs = of_weights = of_strengths = None
        if wanted[0]:
            of_given = circuit.input_readers.sums(table)
            if not self._logs:  # at 0, a gradient of 0 in place of NaN
                of_given.div_(self._given).nan_to_num_(0, 0, 0)
            of_inputs = table.new_zeros(facts, batch).index_copy_(0, circuit.given, of_given).T
        if wanted[1]:
            of_weights = table[circuit.rule_rows].sum(dim=1)
        if wanted[2] and (by_gate := self._strength_gradients):
            of_strengths = torch.cat([by_gate[gate] for gate in self._pullbacks if gate in by_gate])
        return of_inputs, of_weights, of_strengths

    def _forward(self, layer: Layer, sheet: Sheet) -> None:
        for gate in layer.gates:
            pullback = gate(sheet)
            if self._recording:  # of a cycle only the last turn is kept, so memory does not grow with their number
                self._pullbacks[gate] = pullback

    def _backward(self, layer: Layer, table: Tensor) -> None:
        for gate in reversed(layer.gates):
            self._pullbacks[gate](gate.readers.sums(table), table[gate.sends])

    def _settle(self, layer: Layer, sheet: Sheet) -> None:
        """From all false to the least fixed point."""

        def turn(before: Tensor | float) -> Tensor:
            self._forward(layer, sheet)
            # Values only rise, but for rounding, which could keep them moving for ever.
            return sheet.table.index_select(0, layer.gates[-1].writes).clamp_(min=before)

        if (moving := self._repeat(layer, turn, -torch.inf, lambda _: _SETTLED)) is not None:
            self.unsettled.append(moving)

    def _circulate(self, layer: Layer, table: Tensor) -> None:
        """At the fixed point, one turn stands for all: the gradient goes round it until no more arrives."""

        def turn(_: object) -> Tensor:
            self._backward(layer, table)
            return table[layer.gates[-1].sends].clone()

        for gate in layer.gates:
            table[gate.sends] = 0
        self._repeat(layer, turn, 0.0, lambda now: 8 * torch.finfo(now.dtype).eps * now.abs().max())

    def _repeat(
        self,
        layer: Layer,
        turn: Callable[[Tensor | float], Tensor],
        start: float,
        tolerance: Callable[[Tensor], Tensor | float],
    ) -> Tensor | None:
        """Until a turn changes nothing. If none does, it returns which of the batch the last one changed."""
        before: Tensor | float = start
        # A chain through every fact of the cycle takes one turn each; strengths and m-of-n only approach a limit.
        for _ in range(self._max_steps or len(layer.gates[-1].writes) + _SPARE_STEPS):
            now = turn(before)
            change, before = (now - before).nan_to_num_(0).abs_(), now
            if not now.numel() or change.max() <= tolerance(now):
                return None
        return change.amax(dim=0) > tolerance(now)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, log_weights: Tensor, strengths: Tensor, sweep: Sweep) -> Tensor:
        context.sweep = sweep
        return sweep.forward(inputs, log_weights, strengths)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # `once_differentiable` would let a Hessian come out as zeros
            raise RuntimeError("The rule engine has no second derivatives, so it cannot run with create_graph=True.")
        return *context.sweep.backward(gradient, context.needs_input_grad), None

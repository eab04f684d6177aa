"""Evaluates a circuit on one batch, as a single node of autograd's graph.

Left to itself, autograd would copy the gradient of the whole value table at each gate, which makes the time quadratic
in the depth of the rule base. So the backward pass is written by hand, from the gates' pullbacks.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nsai.rules.engine.circuit import Circuit, Layer
from nsai.rules.engine.gates import Gate, PassState, Pullback

_VALUE_TOLERANCE = 1e-8  # below float32's resolution, so that no case gains from the iterations that another needs
_SPARE_ITERATIONS = 1000


class CircuitPass:
    """One forward and backward evaluation of a circuit. It keeps state, so use it for one batch only.

    Args:
        circuit: The compiled rules.
        log_inputs: Whether the inputs are log-confidences, rather than confidences.
        bounded: Whether the first half of the batch has lower bounds and the second half upper ones.
        max_iterations: The most iterations of a cycle. By default it is 1,000 more than the cycle has facts.

    Attributes:
        rule_values: After the call, the ``[rules, batch]`` log-values of each layer's rules.
        unsettled: After the call, for each cycle that was cut off, a ``[batch]`` mask of the cases still changing.
    """

    def __init__(self, circuit: Circuit, log_inputs: bool, bounded: bool, max_iterations: int | None) -> None:
        self._circuit = circuit
        self._log_inputs = log_inputs
        self._bounded = bounded
        self._max_iterations = max_iterations
        self._needs_backward = False
        self._pullbacks: dict[Gate, Pullback] = {}
        self._strength_gradients: dict[Gate, Tensor] = {}
        self.rule_values: dict[Gate, Tensor] = {}
        self.unsettled: list[Tensor] = []

    def __call__(self, inputs: Tensor, log_weights: Tensor, strengths: Tensor) -> Tensor:
        """Derive every fact, differentiably in all three arguments.

        Args:
            inputs: ``[batch, facts]``, with no NaN. The columns of derived facts are ignored.
            log_weights: ``[rules]``, from `Weights`.
            strengths: ``[edges]``, from `Weights`.

        Returns:
            ``[batch, facts]`` log-confidences.
        """
        if torch.compiler.is_compiling():  # it cannot trace the closures that the gates keep for their derivatives
            return torch.compiler.disable(self.__call__)(inputs, log_weights, strengths)
        if self._circuit.parameters is not None:
            weight_positions, strength_positions = self._circuit.parameters
            log_weights = log_weights.index_select(0, weight_positions)
            strengths = strengths.index_select(0, strength_positions)
        # Weights and strengths are parts of one tensor, so either both require gradients or neither does.
        self._needs_backward = torch.is_grad_enabled() and (inputs.requires_grad or log_weights.requires_grad)
        if self._needs_backward:
            return _CircuitFunction.apply(inputs, log_weights, strengths, self)  # type: ignore[no-untyped-call]
        return self.forward(inputs, log_weights, strengths)

    def forward(self, inputs: Tensor, log_weights: Tensor, strengths: Tensor) -> Tensor:
        """Fill the value table layer by layer, outside autograd. The arguments and result are those of a call."""
        circuit = self._circuit
        batch_size, fact_count = inputs.shape
        self._input_values = inputs.T.index_select(0, circuit.input_facts)
        log_inputs = self._input_values if self._log_inputs else self._input_values.clamp(0, 1).log_()
        table = inputs.new_full((circuit.value_row_count, batch_size), -torch.inf)
        table.index_copy_(0, circuit.input_facts, log_inputs)
        state = PassState(table, log_weights, strengths, self._bounded, self.rule_values, self._strength_gradients)
        for layer in circuit.layers:
            if layer.cyclic:
                self._forward_cycle(layer, state)
            else:
                self._forward_layer(layer, state)
        return table[:fact_count].T.detach()

    def backward(self, gradient: Tensor, needs_gradient: tuple[bool, ...]) -> tuple[Tensor | None, ...]:
        """Fill the gradient table from the last layer to the first.

        Args:
            gradient: ``[batch, facts]``, the gradient of the result of `forward`.
            needs_gradient: For each argument of `forward`, whether its gradient is wanted.

        Returns:
            The gradients of the inputs, the log-weights and the strengths, with ``None`` for any that is not wanted.
        """
        circuit = self._circuit
        batch_size, fact_count = gradient.shape
        table = gradient.new_empty(circuit.gradient_row_count, batch_size)
        table[:fact_count] = gradient.T
        for layer in reversed(circuit.layers):
            if layer.cyclic:
                self._backward_cycle(layer, table)
            else:
                self._backward_layer(layer, table)
        return (
            self._input_gradient(table, fact_count) if needs_gradient[0] else None,
            table[circuit.rule_rows].sum(dim=1) if needs_gradient[1] else None,
            self._strength_gradient() if needs_gradient[2] else None,
        )

    def _input_gradient(self, table: Tensor, fact_count: int) -> Tensor:
        gradient = self._circuit.input_readers.sums(table)
        if not self._log_inputs:  # the chain rule for the logarithm, with 0 in place of NaN at an input of 0
            gradient.div_(self._input_values).nan_to_num_(0, 0, 0)
        return table.new_zeros(fact_count, table.shape[1]).index_copy_(0, self._circuit.input_facts, gradient).T

    def _strength_gradient(self) -> Tensor | None:
        # `_pullbacks` has the gates in forward order, which is the order of the strengths.
        parts = [self._strength_gradients[gate] for gate in self._pullbacks if gate in self._strength_gradients]
        return torch.cat(parts) if parts else None

    def _forward_layer(self, layer: Layer, state: PassState) -> None:
        for gate in layer.gates:
            pullback = gate(state)
            if self._needs_backward:  # in a cycle this replaces the previous iteration's, so memory does not grow
                self._pullbacks[gate] = pullback

    def _backward_layer(self, layer: Layer, table: Tensor) -> None:
        for gate in reversed(layer.gates):
            self._pullbacks[gate](gate.readers.sums(table), table[gate.gradient_rows])

    def _forward_cycle(self, layer: Layer, state: PassState) -> None:
        """Find the cycle's least fixed point by Kleene iteration, starting with all of its facts false."""

        def iteration(previous: Tensor | float) -> Tensor:
            self._forward_layer(layer, state)
            # Values only rise, but for rounding, which could keep them moving for ever.
            return state.table.index_select(0, layer.gates[-1].output_rows).clamp_(min=previous)

        still_changing = self._iterate(layer, iteration, start=-torch.inf, tolerance=lambda _: _VALUE_TOLERANCE)
        if still_changing is not None:
            self.unsettled.append(still_changing)

    def _backward_cycle(self, layer: Layer, table: Tensor) -> None:
        """Differentiate the fixed point implicitly, without unrolling the forward iterations.

        With J the layer's Jacobian at the fixed point and g₀ the gradient from outside the cycle, the gradient solves
        ``g = g₀ + Jᵀg``. That equation is iterated from 0, with the pullbacks of the last forward iteration.
        """

        def iteration(_previous: Tensor | float) -> Tensor:
            self._backward_layer(layer, table)
            return table[layer.gates[-1].gradient_rows].clone()

        def rounding_error(gradient: Tensor) -> Tensor:
            return 8 * torch.finfo(gradient.dtype).eps * gradient.abs().max()

        for gate in layer.gates:
            table[gate.gradient_rows] = 0
        self._iterate(layer, iteration, start=0.0, tolerance=rounding_error)

    def _iterate(
        self,
        layer: Layer,
        iteration: Callable[[Tensor | float], Tensor],
        start: float,
        tolerance: Callable[[Tensor], Tensor | float],
    ) -> Tensor | None:
        """Repeat ``iteration`` until its ``[rows, batch]`` result changes by no more than the tolerance.

        Returns:
            ``None`` if it converged, and otherwise a ``[batch]`` mask of the cases that the last iteration changed.
        """
        # A chain through the cycle takes one iteration per fact; strengths and m-of-n only approach a limit.
        limit = self._max_iterations or len(layer.gates[-1].output_rows) + _SPARE_ITERATIONS
        previous: Tensor | float = start
        for _ in range(limit):
            current = iteration(previous)
            change = (current - previous).nan_to_num_(0).abs_()  # NaN where a fact stays false, at -inf
            if not current.numel() or change.max() <= tolerance(current):
                return None
            previous = current
        return change.amax(dim=0) > tolerance(current)


class _CircuitFunction(torch.autograd.Function):
    """Connects a `CircuitPass` to autograd."""

    @staticmethod
    def forward(
        context: Any, inputs: Tensor, log_weights: Tensor, strengths: Tensor, circuit_pass: CircuitPass
    ) -> Tensor:
        context.circuit_pass = circuit_pass
        return circuit_pass.forward(inputs, log_weights, strengths)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # `once_differentiable` would let a Hessian come out as zeros
            raise RuntimeError("The rule engine has no second derivatives, so it cannot run with create_graph=True.")
        return *context.circuit_pass.backward(gradient, context.needs_input_grad), None

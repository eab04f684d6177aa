"""The differentiable rule engine as an ``nn.Module``."""

import logging
import math
from typing import Any

import torch
from torch import Tensor

from nsai.rules.engine.circuit import Circuit, build_circuit
from nsai.rules.engine.circuit_pass import CircuitPass
from nsai.rules.engine.indices import Indices
from nsai.rules.engine.inference import Inference
from nsai.rules.engine.sigmoid_match import SigmoidMatch
from nsai.rules.engine.weights import Weights
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.settings import Learning, Semantics

log = logging.getLogger(__name__)


class RuleEngine(Indices):
    """Derives facts from facts by forward chaining. On 0/1 inputs with weights of 1 it is classical logic.

    By default a rule of weight w, whose premises have confidences pᵢ and strengths sᵢ, fires with
    ``w·∏(1 − sᵢ(1 − pᵢ))``. A fact's rules combine by noisy-OR, or in a cycle by max, and ``not`` is ``1 − p``.
    Facts that are not derived come out as they went in.

    Args:
        rules: The rule base, which gives each fact its position.
        semantics: How confidences combine.
        learning: What is trainable. By default nothing is, and the file's weights hold as written.
    """

    firing_order: Tensor  # see `Inference`

    def __init__(self, rules: RuleBase, semantics: Semantics = Semantics(), learning: Learning | None = None) -> None:
        super().__init__()
        self.rules = rules
        self.semantics = semantics
        self.learning = learning
        self.weights = Weights(rules, learning)
        place = {rule: number for number, rule in enumerate(self.weights.rules)}
        self.hold(firing_order=[place.get(rule, len(place)) for rule in range(len(rules.rules))])
        self.sigmoid_match = SigmoidMatch(rules, self.weights, semantics) if semantics.kind == "sigmoid" else None
        self._circuits: dict[torch.device, Circuit] = {}  # each is built on first use
        self._warned_of_cycle = False

    def forward(self, confidences: Tensor, unknowns: bool | None = None) -> Inference:
        """Derive every fact from the confidences of the input facts.

        Args:
            confidences: ``[batch, facts]`` in [0, 1], with NaN for unknown. The columns of derived facts are ignored.
            unknowns: Whether there can be any NaN. Unless it is given, the host waits for the device to look.

        Returns:
            The confidence of every fact and the value of every rule.
        """
        return self._infer(confidences, unknowns, log_inputs=False)

    def from_logs(self, log_confidences: Tensor, unknowns: bool | None = None) -> Inference:
        """Derive every fact as `forward` does, but from ``[batch, facts]`` log-confidences.

        Use it after a network's ``logsigmoid``, because it keeps very small values and their gradients.
        """
        return self._infer(log_confidences, unknowns, log_inputs=True)

    def __getstate__(self) -> dict[str, Any]:
        # A copy builds its own circuits. After `torch.load(map_location=...)`, these would be under the wrong device.
        return super().__getstate__() | {"_circuits": {}}  # type: ignore[no-untyped-call]

    def _infer(self, inputs: Tensor, unknowns: bool | None, log_inputs: bool) -> Inference:
        facts = len(self.rules.facts)
        if inputs.ndim != 2 or inputs.shape[1] != facts:
            raise ValueError(f"The input must be [batch, {facts}], one column a fact, not {list(inputs.shape)}.")
        if inputs.dtype != torch.float64:
            inputs = inputs.float()
        bounded = math.isnan(inputs.detach().sum()) if unknowns is None else unknowns
        if bounded:
            inputs = _lower_and_upper_bounds(inputs, log_inputs)
        log_weights, strengths = self.weights(inputs.dtype)

        if self.sigmoid_match is not None:
            confidences = inputs.exp() if log_inputs else inputs
            log_values, log_matches = self.sigmoid_match(confidences, log_weights, strengths, bounded)
            return Inference(log_values, [log_matches], self.firing_order, bounded, unsettled=[])

        circuit_pass = CircuitPass(self._circuit(inputs.device), log_inputs, bounded, self.semantics.max_steps)
        log_values = circuit_pass(inputs, log_weights, strengths)
        if circuit_pass.unsettled and not self._warned_of_cycle:
            self._warned_of_cycle = True
            log.warning(
                "A cycle of rules had not settled, so its confidences may be too low. "
                "Raise --model.semantics.max_steps (for `rules run`, --max_steps)."
            )
        log_rule_values = list(circuit_pass.rule_values.values())
        return Inference(log_values, log_rule_values, self.firing_order, bounded, circuit_pass.unsettled)

    def _circuit(self, device: torch.device) -> Circuit:
        if device not in self._circuits:
            self._circuits[device] = build_circuit(self.rules, self.weights, self.semantics.kind == "minmax", device)
        return self._circuits[device]


def _lower_and_upper_bounds(inputs: Tensor, log_inputs: bool) -> Tensor:
    """Double the batch: first with every unknown false, then with every unknown true.

    AND and OR are monotone, and negation swaps the two halves, so the halves bound every derived fact.
    """
    false, true = (-torch.inf, 0) if log_inputs else (0, 1)
    unknown = inputs.isnan()
    return torch.cat([inputs.masked_fill(unknown, false), inputs.masked_fill(unknown, true)])

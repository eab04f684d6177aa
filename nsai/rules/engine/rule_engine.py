"""The differentiable rule engine."""

import logging
import math

import torch
from torch import Tensor

from nsai.rules.engine.circuit import Circuit
from nsai.rules.engine.circuit_pass import Sweep
from nsai.rules.engine.indices import Indices
from nsai.rules.engine.inference import Inference
from nsai.rules.engine.sigmoid_match import SigmoidMatch
from nsai.rules.engine.weights import Weights
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.settings import Learning, Semantics

log = logging.getLogger(__name__)


class RuleEngine(Indices):
    """Derives facts from facts. On 0/1 inputs with weights of 1 it is classical logic, at any depth.

    By default a rule fires with ``w·∏(1 − sᵢ(1 − pᵢ))``, a fact's rules combine by noisy-OR, and ``not`` is
    ``1 − p``. Facts that are not derived come out as they went in.

    Args:
        rules: The rule base, which gives each fact its position.
        semantics: How confidences combine.
        learning: What is trainable. By default nothing is, and the file's weights hold as written.
    """

    firing_order: Tensor

    def __init__(self, rules: RuleBase, semantics: Semantics = Semantics(), learning: Learning | None = None) -> None:
        super().__init__()
        self.rules, self.semantics, self.learning = rules, semantics, learning
        self.weights = weights = Weights(rules, learning)
        place = {rule: number for number, rule in enumerate(weights.rules)}
        self.hold(firing_order=[place.get(rule, len(place)) for rule in range(len(rules.rules))])
        self.sigmoid_match = SigmoidMatch(rules, weights, semantics) if semantics.kind == "sigmoid" else None
        self._circuits: dict[torch.device, Circuit] = {}
        self._warned = False

    def forward(self, confidences: Tensor, unknowns: bool | None = None) -> Inference:
        """From ``[batch, facts]`` confidences in [0, 1], with NaN for unknown. Derived facts' are ignored.

        ``unknowns`` says whether there can be any NaN. Unless it is given, the host waits for the device to look.
        """
        return self._infer(confidences, unknowns, logs=False)

    def from_logs(self, log_confidences: Tensor, unknowns: bool | None = None) -> Inference:
        """The same from log-confidences, such as a ``logsigmoid``, which keeps small values and their gradients."""
        return self._infer(log_confidences, unknowns, logs=True)

    def _infer(self, values: Tensor, unknowns: bool | None, logs: bool) -> Inference:
        facts = len(self.rules.facts)
        if values.ndim != 2 or values.shape[1] != facts:
            raise ValueError(f"The input must be [batch, {facts}], one column a fact, not {list(values.shape)}.")
        values = values if values.dtype == torch.float64 else values.float()
        # An unknown is evaluated as false and as true, side by side, which bounds all that depends on it.
        if bounded := math.isnan(values.detach().sum()) if unknowns is None else unknowns:
            bounds = (-torch.inf, 0) if logs else (0, 1)
            values = torch.cat([values.masked_fill(values.isnan(), bound) for bound in bounds])
        log_weights, strengths = self.weights(values.dtype)
        if self.sigmoid_match:
            found, fired = self.sigmoid_match(values.exp() if logs else values, log_weights, strengths, bounded)
            return Inference(found, [fired], self.firing_order, bounded, unsettled=[])
        sweep = Sweep(self._circuit(values.device), logs, bounded, self.semantics.max_steps)
        found = sweep(values, log_weights, strengths)
        if sweep.unsettled and not self._warned:
            self._warned = True
            log.warning(
                "A cycle of rules had not settled, so its confidences may be too low. "
                "Raise --model.semantics.max_steps (for `rules run`, --max_steps)."
            )
        return Inference(found, list(sweep.fired.values()), self.firing_order, bounded, sweep.unsettled)

    def _circuit(self, device: torch.device) -> Circuit:
        if device not in self._circuits:
            self._circuits[device] = Circuit(self.rules, self.weights, self.semantics.kind == "minmax", device)
        return self._circuits[device]

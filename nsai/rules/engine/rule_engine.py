"""The differentiable rule engine as an ``nn.Module``."""

import logging
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from nsai.errors import require
from nsai.logic.sampling import standard_error
from nsai.rules.engine.circuit import Circuit, build_circuit
from nsai.rules.engine.circuit_pass import CircuitPass
from nsai.rules.engine.grading import UNKNOWNS, InputKinds
from nsai.rules.engine.groups import InputGroups
from nsai.rules.engine.indices import Indices, index_tensor
from nsai.rules.engine.inference import Inference, RuleValues
from nsai.rules.engine.plan import Plan
from nsai.rules.engine.sigmoid_match import SigmoidMatch
from nsai.rules.engine.tangles import find_tangles
from nsai.rules.engine.weights import Weights
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.settings import Learning, Semantics

log = logging.getLogger(__name__)

_UNSETTLED = (
    "A cycle of rules had not settled, so its confidences may be too low. "
    "Raise --model.semantics.max_steps (for `rules run`, --max_steps)."
)
_TOO_TANGLED = "Some rules share too many premises to compile within %s nodes, so "
_SAMPLED = _TOO_TANGLED + 'their confidences are sampled, and marked "exact": false.'
_TRAINED_ON_PRODUCT = (
    _TOO_TANGLED + "training takes their gradients from the `product` semantics, which counts a shared premise twice "
    "and ignores constraints. To compile more, raise --model.semantics.max_nodes."
)
_SLOW = (
    "The rules share so many premises that their exact values take %s nodes, which makes training slow. "
    "To train on the `product` approximation there, lower --model.semantics.max_nodes."
)
_SLOW_NODES = 50_000


class _Batch(NamedTuple):
    """What one evaluation starts from."""

    inputs: Tensor  # [rows, facts], with no NaN
    log_inputs: bool
    bounded: bool  # whether the first half of the rows has lower bounds and the second half upper ones
    log_weights: Tensor
    strengths: Tensor


class RuleEngine(Indices):
    """Derives facts from facts by forward chaining. On 0/1 inputs with weights of 1 it is classical logic.

    By default every input fact, weight and strength is an independent chance, and a fact's confidence is the
    probability that it is derived, given the constraints. Where premises are independent, a rule of weight w, whose
    premises have confidences pᵢ and strengths sᵢ, fires with ``w·∏(1 − sᵢ(1 − pᵢ))``, a fact's rules combine by
    noisy-OR, and ``not`` is ``1 − p``. The other parts are compiled into a decision diagram on first use.

    Past ``semantics.max_nodes``, those parts are sampled, and pass no gradient. But a call in training mode that needs
    gradients applies the formulas above to them instead, as the ``product`` semantics does everywhere.

    Args:
        rules: The rule base, which gives each fact its position.
        semantics: How confidences combine.
        learning: What is trainable. By default nothing is, and the file's weights hold as written.
        perceived: The ids of facts that a network gives, though the file does not say so. It only saves compiling.
    """

    def __init__(
        self,
        rules: RuleBase,
        semantics: Semantics = Semantics(),
        learning: Learning | None = None,
        perceived: Collection[str] = (),
    ) -> None:
        super().__init__()
        require(
            semantics.kind == "exact" or not rules.file.constraints,
            f"The rules have `constraints`, which the {semantics.kind} semantics cannot keep. "
            "Set --model.semantics.kind exact (for `rules run`, --semantics exact), or remove them.",
        )
        self.rules = rules
        self.semantics = semantics
        self.learning = learning
        self.weights = Weights(rules, learning)
        self.groups = InputGroups(rules)
        self.sigmoid_match = SigmoidMatch(rules, self.weights, semantics) if semantics.kind == "sigmoid" else None
        self._kinds = InputKinds(rules, frozenset(perceived))
        # These two are filled on first use: by signature, and by device and the facts that are left out.
        self._plans: dict[int, Plan] = {}
        self._circuits: dict[tuple[torch.device, frozenset[int]], Circuit] = {}
        self._warnings: set[str] = set()

    @property
    def is_constrained(self) -> bool:
        """Whether confidences are conditioned on constraints, so that inputs need not come out as they went in."""
        return self.semantics.kind == "exact" and bool(self.rules.prohibitions)

    def forward(
        self, confidences: Tensor, unknowns: bool | None = None, graded: NDArray[np.bool_] | None = None
    ) -> Inference:
        """Derive every fact from the confidences of the input facts.

        Args:
            confidences: ``[batch, facts]`` in [0, 1], with NaN for unknown. The columns of derived facts are ignored.
            unknowns: Whether there can be any NaN. Unless it is given, the host waits for the device to look.
            graded: ``[facts]``, which inputs can be other than 0, 1 or unknown, besides the perceived ones. The others
                need no compiling. By default the engine looks, if that costs no further wait for the device.

        Returns:
            The confidence of every fact and the value of every rule.
        """
        return self._infer(confidences, unknowns, graded, log_inputs=False)

    def from_logs(
        self, log_confidences: Tensor, unknowns: bool | None = None, graded: NDArray[np.bool_] | None = None
    ) -> Inference:
        """Derive every fact as `forward` does, but from ``[batch, facts]`` log-confidences.

        Use it after a network's ``logsigmoid``, because it keeps very small values and their gradients.
        """
        return self._infer(log_confidences, unknowns, graded, log_inputs=True)

    def __getstate__(self) -> dict[str, Any]:
        # A copy builds its own. After `torch.load(map_location=...)`, these would be under the wrong device.
        return super().__getstate__() | {"_circuits": {}, "_plans": {}}  # type: ignore[no-untyped-call]

    def _infer(
        self, inputs: Tensor, unknowns: bool | None, graded: NDArray[np.bool_] | None, log_inputs: bool
    ) -> Inference:
        facts = len(self.rules.facts)
        if inputs.ndim != 2 or inputs.shape[1] != facts:
            raise ValueError(f"The input must be [batch, {facts}], one column a fact, not {list(inputs.shape)}.")
        if inputs.dtype != torch.float64:
            inputs = inputs.float()
        bounded = math.isnan(inputs.detach().sum()) if unknowns is None else unknowns
        if bounded:
            inputs = _lower_and_upper_bounds(inputs, log_inputs)
        batch = _Batch(inputs, log_inputs, bounded, *self.weights(inputs.dtype))

        if self.semantics.kind == "exact":
            exactly = torch.compiler.disable(self._exactly) if torch.compiler.is_compiling() else self._exactly
            return exactly(batch, graded, may_look=unknowns is None or inputs.is_cpu)
        if self.sigmoid_match is not None:
            confidences = inputs.exp() if log_inputs else inputs
            log_values, log_matches = self.sigmoid_match(confidences, batch.log_weights, batch.strengths, bounded)
            rule_values = [RuleValues(self.sigmoid_match.rules, log_matches)]
            return Inference(self.rules, log_values, rule_values, bounded, unsettled=[], exact=False)
        log_values, rule_values, unsettled = self._run_circuit(batch)
        return Inference(self.rules, log_values, rule_values, bounded, unsettled, exact=False)

    def _exactly(self, batch: _Batch, graded: NDArray[np.bool_] | None, may_look: bool) -> Inference:
        overfull = None
        if self.groups.count:
            inputs, overfull = self.groups(batch.inputs, batch.log_inputs, batch.bounded)
            batch = batch._replace(inputs=inputs)
        inputs_learn = torch.is_grad_enabled() and batch.inputs.requires_grad
        general = self._plans.get(self._kinds.every | UNKNOWNS * batch.bounded)
        if general and not general.tangled_facts:  # the circuit is exact whatever the inputs are, so save the look
            signature = self._kinds.every
        elif graded is not None:
            signature = self._kinds.of_mask(graded)
        elif may_look and not inputs_learn:  # a gradient is that of a graded input, even at 0 or 1
            signature = self._kinds.of_batch(batch.inputs, batch.log_inputs)
        else:
            signature = self._kinds.every
        plan = self._plan(signature | UNKNOWNS * batch.bounded)

        is_training = self.training and (inputs_learn or (torch.is_grad_enabled() and batch.log_weights.requires_grad))
        if is_training and plan.node_count > _SLOW_NODES:
            self._warn_once(_SLOW, f"{plan.node_count:,}")
        if is_training or (plan.exact and not self.is_constrained) or not len(batch.inputs):
            inference = self._follow(plan, batch, may_sample=not is_training)
        else:
            inference = self._case_by_case(batch, least_signature=signature * inputs_learn)
        inference.overfull_groups = overfull
        return inference

    def _case_by_case(self, batch: _Batch, least_signature: int) -> Inference:
        """Give each case the plan that it would have by itself.

        Otherwise other cases could change whether it is sampled, and which constraints go with a broken one.
        """
        halves = batch.inputs.tensor_split(1 + batch.bounded)
        has_unknowns = (halves[0] != halves[-1]).any(dim=1).cpu().numpy()
        signatures = self._kinds.of_cases(halves[0], batch.log_inputs) | UNKNOWNS * has_unknowns | least_signature
        parts = []
        for signature in np.unique(signatures).tolist():
            cases = np.flatnonzero(signatures == signature)
            bounded, rows = bool(signature & UNKNOWNS), index_tensor(cases, batch.inputs.device)
            inputs = torch.cat([half.index_select(0, rows) for half in halves[: 1 + bounded]])
            part = batch._replace(inputs=inputs, bounded=bounded)
            parts.append((cases, self._follow(self._plan(signature), part, may_sample=True)))
        return Inference.joined(self.rules, parts, batch.bounded)

    def _follow(self, plan: Plan, batch: _Batch, may_sample: bool) -> Inference:
        """Run the circuit for the independent parts, and then solve the tangles from their values."""
        left_out = plan.tangled_facts if may_sample else plan.compiled_facts
        log_values, rule_values, unsettled = self._run_circuit(batch, left_out)
        solvers = [plan.compiled] if plan.compiled else []
        if not plan.exact:
            self._warn_once(_SAMPLED if may_sample else _TRAINED_ON_PRODUCT, f"{self.semantics.max_nodes:,}")
            solvers += [plan.sampled] if may_sample else []

        log_sources = log_values
        if solvers and self.groups.count:
            log_sources = torch.cat([log_values, self.groups.sources(log_values, batch.bounded)], dim=1)
        broken = standard_errors = None
        for solver in solvers:
            answers = solver(F.pad(log_sources, (0, 1), value=-torch.inf), batch.log_weights, batch.strengths)
            log_values = log_values.index_copy(1, answers.facts, answers.log_facts)
            rule_values.append(RuleValues(answers.rules, answers.log_rules.T))
            if solver is not plan.compiled:
                trials = answers.accepted * self.semantics.samples
                errors = standard_error(answers.log_facts.detach().exp() * trials, trials).clamp_max(0.5)
                errors = errors.unflatten(0, (1 + batch.bounded, -1)).amax(dim=0)  # of the less certain bound
                standard_errors = errors.new_zeros(len(errors), log_values.shape[1]).index_copy(
                    1, answers.facts, errors
                )
            elif self.is_constrained:  # a sample cannot show that a constraint is broken
                broken = answers.constraints, answers.violated
        return Inference(
            self.rules, log_values, rule_values, batch.bounded, unsettled, plan.exact, standard_errors, broken
        )

    def _run_circuit(
        self, batch: _Batch, left_out: frozenset[int] = frozenset()
    ) -> tuple[Tensor, list[RuleValues], list[Tensor]]:
        key = batch.inputs.device, left_out
        if key not in self._circuits:
            self._circuits[key] = build_circuit(self.rules, self.weights, self.semantics.kind == "minmax", *key)
        circuit_pass = CircuitPass(self._circuits[key], batch.log_inputs, batch.bounded, self.semantics.max_steps)
        log_values = circuit_pass(batch.inputs, batch.log_weights, batch.strengths)
        if circuit_pass.unsettled:
            self._warn_once(_UNSETTLED)
        rule_values = [RuleValues(gate.rules, values) for gate, values in circuit_pass.rule_values.items()]
        return log_values, rule_values, circuit_pass.unsettled

    def _plan(self, signature: int) -> Plan:
        if signature not in self._plans:
            tangles = find_tangles(self.rules, self.weights, self._kinds.graded_facts(signature))
            self._plans[signature] = Plan(self.rules, self.weights, tangles, bool(signature & UNKNOWNS), self.semantics)
        return self._plans[signature]

    def _warn_once(self, message: str, *arguments: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning(message, *arguments)


def _lower_and_upper_bounds(inputs: Tensor, log_inputs: bool) -> Tensor:
    """Double the batch: first with every unknown false, then with every unknown true.

    AND and OR are monotone, and negation swaps the two halves, so the halves bound every derived fact.
    """
    false, true = (-torch.inf, 0) if log_inputs else (0, 1)
    unknown = inputs.isnan()
    return torch.cat([inputs.masked_fill(unknown, false), inputs.masked_fill(unknown, true)])

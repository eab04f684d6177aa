"""The differentiable rule engine."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import torch
from torch import Tensor

from nsai.rules.inference import Inference, swap_bounds
from nsai.rules.layers import Indices, Layer
from nsai.rules.logic import log_not
from nsai.rules.rulebase import RuleBase, Stratum
from nsai.rules.settings import Learning, Semantics
from nsai.rules.sigmoid_match import SigmoidMatch
from nsai.rules.tape import Tape
from nsai.rules.weights import Weights, has_strength

log = logging.getLogger(__name__)

_SETTLED = 1e-6
_SPARE_STEPS = 100
_RULES_A_LAYER = 2_000


class _Negation(Indices):
    reads: Tensor
    writes: Tensor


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
    given: Tensor

    def __init__(self, rules: RuleBase, semantics: Semantics = Semantics(), learning: Learning | None = None) -> None:
        super().__init__()
        self.rules, self.semantics, self.learning = rules, semantics, learning
        negated = sorted({fact for premises in rules.premises for fact, negated in premises if negated})
        facts = len(rules.facts)
        row_of = {(fact, False): fact for fact in range(facts)} | {(f, True): facts + n for n, f in enumerate(negated)}
        self._rows = len(row_of)

        is_weak = functools.partial(has_strength, rules, learning)
        layers = [Layer(rules, part, row_of, is_weak) for stratum in rules.strata for part in _parts(rules, stratum)]
        self.layers = torch.nn.ModuleList(layers)
        order = [rule for layer in layers for rule in layer.rules]
        edges = [edge for layer in layers for edge in layer.weak_edges]
        self.weights = Weights(rules, order, edges, learning)
        self._spans = list(
            zip(_spans(len(x.rules) for x in layers), _spans(len(x.weak_edges) for x in layers), strict=True)
        )

        written = [layer.writes.tolist() for layer in layers]
        given = sorted(set(range(facts)).difference(*written))
        self.negations = torch.nn.ModuleList()
        for group in [given, *written]:
            wanted = [fact for fact in group if (fact, True) in row_of]
            self.negations.append(negation := _Negation())
            negation.hold(reads=wanted, writes=[row_of[fact, True] for fact in wanted])
        place = {rule: number for number, rule in enumerate(order)}
        self.hold(
            firing_order=[place.get(rule, len(order)) for rule in range(len(rules.rules))],
            given=[fact for fact in given if fact not in rules.supports],
        )
        self.sigmoid_match = SigmoidMatch(rules, order, edges, semantics) if semantics.kind == "sigmoid" else None
        self._warned = False

    def forward(self, confidences: Tensor) -> Inference:
        """From ``[batch, facts]`` confidences in [0, 1], with NaN for unknown. Derived facts' are ignored."""
        return self._infer(confidences, _Log.apply)

    def from_logs(self, log_confidences: Tensor) -> Inference:
        """The same from log-confidences, such as a ``logsigmoid``, which keeps small values and their gradients."""
        return self._infer(log_confidences, lambda logs: logs)

    def _infer(self, values: Tensor, to_log: Callable[[Tensor], Tensor]) -> Inference:
        facts = len(self.rules.facts)
        if values.ndim != 2 or values.shape[1] != facts:
            raise ValueError(f"The input must be [batch, {facts}], one column a fact, not {list(values.shape)}.")
        given = to_log(values.index_select(1, self.given).to(torch.promote_types(values.dtype, torch.float32))).T
        # An unknown is evaluated as false and as true, side by side, which bounds all that depends on it.
        bounded = bool(given.detach().sum().isnan())
        if bounded:
            given = torch.cat([given.masked_fill(given.isnan(), bound) for bound in (-torch.inf, 0)], dim=1)
        table = given.new_full((self._rows, given.shape[1]), -torch.inf).index_copy_(0, self.given, given.contiguous())
        log_weights, strengths = (values.to(table.dtype) for values in self.weights())
        with torch.autocast(table.device.type, enabled=False):
            if self.sigmoid_match:
                table, fired = self.sigmoid_match(table[:facts], log_weights, strengths, bounded)
                return Inference(table, [fired], self.firing_order, bounded, converged=True)
            return self._derive(Tape(table, (log_weights, strengths)), bounded)

    def _derive(self, tape: Tape, bounded: bool) -> Inference:
        minmax, converged = self.semantics.kind == "minmax", True
        fired: dict[Layer, Tensor] = {}

        def negate(number: int) -> None:
            negation = cast(_Negation, self.negations[number])
            if len(negation.reads):  # the least that `not x` can be comes from the most that x can be
                tape.step(lambda rows: log_not(swap_bounds(rows) if bounded else rows), negation.reads, negation.writes)

        def evaluate(layer: Layer, premises: Tensor, log_weights: Tensor, strengths: Tensor) -> Tensor:
            firing = layer.fire(premises, log_weights, strengths, minmax)
            fired[layer] = firing.detach()
            return layer.conclude(firing, minmax)

        negate(0)
        for number, (layer, spans) in enumerate(zip(cast(Iterable[Layer], self.layers), self._spans, strict=True)):
            step = functools.partial(tape.step, functools.partial(evaluate, layer), layer.reads, layer.writes, spans)
            if layer.cyclic:
                converged &= self._iterate(step, functools.partial(tape.table.index_select, 0, layer.writes))
            else:
                step()
            negate(number + 1)
        if not converged and not self._warned:
            self._warned = True
            log.warning(
                "A cycle of rules had not settled after max_steps, so its confidences may be too low. Raise max_steps."
            )
        return Inference(
            tape.finish()[: len(self.rules.facts)], list(fired.values()), self.firing_order, bounded, converged
        )

    def _iterate(self, step: Callable[..., None], values: Callable[[], Tensor]) -> bool:
        """From all false to the least fixed point. Whether it was reached."""
        before, settled = values(), False
        # A chain through every fact of the cycle takes one step each; strengths and m-of-n only approach a limit.
        most = self.semantics.max_steps or len(before) + _SPARE_STEPS
        with torch.no_grad():  # only the last step is recorded, so memory does not grow with their number
            for _ in range(most - 1):
                step()
                if settled := torch.allclose(before, before := values(), rtol=0, atol=_SETTLED):
                    break
        step(turns=most)
        return settled or torch.allclose(before, values(), rtol=0, atol=_SETTLED)


def _parts(rules: RuleBase, stratum: Stratum) -> Iterator[Stratum]:
    """Its facts that have rules. A large stratum goes in parts, whose values stay in a processor's cache."""
    facts = [fact for fact in stratum.facts if rules.supports[fact]]
    before = dict(zip(facts, itertools.accumulate((len(rules.supports[f]) for f in facts), initial=0), strict=False))
    for _, part in itertools.groupby(facts, lambda fact: 0 if stratum.cyclic else before[fact] // _RULES_A_LAYER):
        yield stratum._replace(facts=list(part))


def _spans(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


class _Log(torch.autograd.Function):
    """The logarithm, with a gradient of 0 in place of NaN at 0."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        context.save_for_backward(values)
        return values.clamp(0, 1).log_()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return (gradient / context.saved_tensors[0]).nan_to_num_(0, 0, 0)

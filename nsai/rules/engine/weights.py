"""The rules' weights and the premises' strengths, either as the file gives them or as learned parameters."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nsai.rules.engine.indices import Indices
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.settings import Learning

_MAX_LOGIT = 12.0  # float32 can still tell its sigmoid from 1
_UNMOVED = 1e-4  # logits this near their start have had no gradient, only the rounding of weight averaging


class Edge(NamedTuple):
    """One premise of one rule: the rule's position in the file, and the premise's position in the rule."""

    rule: int
    premise: int


class Weights(Indices):
    """Keeps one vector of values in [0, 1]: the weights of ``rules``, followed by the strengths of ``edges``.

    A learned value is the sigmoid of a logit, and starts as written. At exactly 0 or 1 it would have no gradient, so
    training starts it ``learning.slack`` away. In evaluation mode, a rule that training has not moved at all has its
    written values. A weight of 0 switches its rule off for good.

    Args:
        base: The rules as written.
        learning: Which values are learned. With ``None``, all stay as written.

    Attributes:
        rules: The rules that conclude derived facts, by position in the file, in the order of evaluation.
        edges: Those of their premises whose strength is learned or below 1, in the same order.
        written: The whole vector, as the file gives it.
        learned: The positions in the vector of the values that are learned.
        logits: The only parameter, which has the logit of each learned value.
        start: The logits before training.
        owners: For each learned value, its rule's position in the file.
        switched_off: Whether each learned value is a weight of 0.
    """

    written: Tensor
    learned: Tensor
    start: Tensor
    owners: Tensor
    switched_off: Tensor

    def __init__(self, base: RuleBase, learning: Learning | None) -> None:
        super().__init__()
        self._base = base
        self._learning = learning
        self.rules = [rule for stratum in base.strata for fact in stratum.facts for rule in base.supports[fact]]
        strengths = self._written_strengths()
        self.edges = list(strengths)

        written = torch.tensor([*(base.rules[rule].weight for rule in self.rules), *strengths.values()])
        is_learned = [self._learns_weight(rule) for rule in self.rules]
        is_learned += [self._learns_strengths(edge.rule) for edge in self.edges]
        learned = torch.tensor(is_learned, dtype=torch.bool).nonzero().view(-1)
        initial = written[learned]
        start = initial.logit().clamp(-_MAX_LOGIT, _MAX_LOGIT)
        start = start.where((initial > 0) & (initial < 1), initial.logit(eps=learning.slack if learning else None))
        switched_off = (initial == 0) & (learned < len(self.rules))
        owners = torch.tensor([*self.rules, *(edge.rule for edge in self.edges)], dtype=torch.long)[learned]
        self.hold(written=written, learned=learned, start=start, owners=owners, switched_off=switched_off)
        self.logits = nn.Parameter(start.clone(), requires_grad=len(start) > 0)

    def values(self, training: bool = False) -> Tensor:
        """Return the ``[rules + edges]`` vector, with the learned values in place of the written ones."""
        if not len(self.learned):
            return self.written
        values = self.logits.clamp(-_MAX_LOGIT, _MAX_LOGIT).sigmoid()
        if not training:
            as_written = self.written[self.learned] + (values - values.detach())  # it keeps the gradient
            distances = (self.logits.detach() - self.start).abs()
            rule_distances = distances.new_zeros(len(self._base.rules)).index_add(0, self.owners, distances)
            values = values.where(rule_distances[self.owners] > _UNMOVED, as_written)
        return self.written.index_copy(0, self.learned, values.masked_fill(self.switched_off, 0))

    def forward(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return the ``[rules]`` logarithms of the weights and the ``[edges]`` strengths, in ``dtype``."""
        weights, strengths = self.values(self.training).to(dtype).split_with_sizes([len(self.rules), len(self.edges)])
        return weights.log(), strengths

    def drift(self) -> Tensor:
        """Return ``Σ (logits − start)²``, the squared distance of the learned values from the expert's."""
        return (self.logits - self.start).square().sum()

    def exported(self, digits: int = 6) -> RuleBase:
        """Return a copy of the rule base with the present weights and strengths, to ``digits`` significant digits."""
        values = [float(f"{value:.{digits}g}") for value in self.values().tolist()]
        weights = dict(zip(self.rules, values[: len(self.rules)], strict=True))
        strengths = dict(zip(self.edges, values[len(self.rules) :], strict=True))
        rules = []
        for number, rule in enumerate(self._base.rules):
            rule_strengths = [strengths.get(Edge(number, premise), 1.0) for premise in range(len(rule.premises))]
            changes = {
                "weight": weights.get(number, rule.weight),
                "strengths": rule_strengths if min(rule_strengths) < 1 else None,
            }
            rules.append(rule if rule.hard else rule.model_copy(update=changes))
        return self._base.with_rules(rules)

    def is_weighted(self, rule: int) -> bool:
        """Say whether the weight of the rule at this position in the file can be other than 1."""
        return self._base.rules[rule].weight != 1 or self._learns_weight(rule)

    def _written_strengths(self) -> dict[Edge, float]:
        """Collect the strengths that are learned or below 1. Any other has no effect, so it needs no value."""
        strengths = {}
        for number in self.rules:
            rule = self._base.rules[number]
            is_learned = self._learns_strengths(number)
            if is_learned or rule.strengths:
                for premise, strength in enumerate(rule.premise_strengths):
                    if is_learned or strength < 1:
                        strengths[Edge(number, premise)] = strength
        return strengths

    def _learns_weight(self, rule: int) -> bool:
        return self._learning is not None and self._learning.weights and not self._base.rules[rule].hard

    def _learns_strengths(self, rule: int) -> bool:
        if self._learning is None or not self._learning.strengths:
            return False
        return not self._base.rules[rule].hard and len(self._base.premises[rule]) > 1

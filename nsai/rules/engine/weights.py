"""Rule weights and premise strengths: as the file gives them, or learned."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nsai.rules.language.rulebase import RuleBase
from nsai.rules.settings import Learning

_MOST_CERTAIN = 12.0  # a logit that float32 can still tell from 1


class Edge(NamedTuple):
    """One premise of one rule."""

    rule: int
    premise: int


class Weights(nn.Module):
    """One vector: the weights of ``rules``, then the strengths of ``edges``. Learned ones are kept as logits.

    Attributes:
        rules: Those of derived facts, by position in the file, in the order of evaluation.
        edges: Those of their premises that have a strength below 1, in that order.
    """

    written: Tensor
    learned: Tensor
    start: Tensor

    def __init__(self, base: RuleBase, learning: Learning | None) -> None:
        super().__init__()
        self._base, self._learning = base, learning
        self.rules = [rule for stratum in base.strata for fact in stratum.facts for rule in base.supports[fact]]
        strengths = {
            Edge(rule, premise): strength
            for rule in self.rules
            if (learns := self._learns_strengths(rule)) or base.rules[rule].strengths
            for premise, strength in enumerate(base.rules[rule].strengths or [1.0] * len(base.premises[rule]))
            if learns or strength < 1
        }
        self.edges = list(strengths)
        values = [*(base.rules[rule].weight for rule in self.rules), *strengths.values()]
        free = [*map(self._learns_weight, self.rules), *(self._learns_strengths(rule) for rule, _ in self.edges)]
        written, learned = torch.tensor(values), torch.tensor(free, dtype=torch.bool).nonzero().view(-1)
        start = written[learned].logit(eps=learning.slack if learning else None)
        for name, tensor in [("written", written), ("learned", learned), ("start", start)]:
            self.register_buffer(name, tensor, persistent=False)
        self.logits = nn.Parameter(start.clone(), requires_grad=len(start) > 0)

    def values(self) -> Tensor:
        if not len(self.learned):
            return self.written
        return self.written.index_copy(0, self.learned, self.logits.clamp(-_MOST_CERTAIN, _MOST_CERTAIN).sigmoid())

    def forward(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The log-weights and the strengths."""
        weights, strengths = self.values().to(dtype).split_with_sizes([len(self.rules), len(self.edges)])
        return weights.log(), strengths

    def drift(self) -> Tensor:
        """The squared distance of the logits from where the expert put them."""
        return (self.logits - self.start).square().sum()

    def exported(self, digits: int = 6) -> RuleBase:
        """The rule base with the present values written into it."""
        values = [round(value, digits) for value in self.values().tolist()]
        weights = dict(zip(self.rules, values, strict=False))
        strengths = dict(zip(self.edges, values[len(self.rules) :], strict=True))
        rules = []
        for number, rule in enumerate(self._base.rules):
            own = [strengths.get(Edge(number, premise), 1.0) for premise in range(len(rule.premises))]
            changes = {"weight": weights.get(number, rule.weight), "strengths": own if min(own) < 1 else None}
            rules.append(rule if rule.hard else rule.model_copy(update=changes))
        return self._base.with_rules(rules)

    def counts(self, rule: int) -> bool:
        """Whether the rule's weight can be other than 1."""
        return self._base.rules[rule].weight != 1 or self._learns_weight(rule)

    def _learns_weight(self, rule: int) -> bool:
        return bool(self._learning and self._learning.weights) and not self._base.rules[rule].hard

    def _learns_strengths(self, rule: int) -> bool:
        soft = not self._base.rules[rule].hard and len(self._base.premises[rule]) > 1
        return bool(self._learning and self._learning.strengths) and soft

"""Rule weights and premise strengths: as the file gives them, or learned."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nsai.rules.layers import Edge
from nsai.rules.rulebase import RuleBase
from nsai.rules.settings import Learning

_MOST_CERTAIN = 12.0  # a logit that float32 can still tell from 1


def has_strength(base: RuleBase, learning: Learning | None, edge: Edge) -> bool:
    return _learns_strength(base, learning, edge) or _written_strength(base, edge) < 1


class Weights(nn.Module):
    """One vector: the weights of ``rules``, then the strengths of ``edges``. Learned ones are kept as logits."""

    written: Tensor
    learned: Tensor
    start: Tensor

    def __init__(self, base: RuleBase, rules: Sequence[int], edges: Sequence[Edge], learning: Learning | None) -> None:
        super().__init__()
        self._base, self._rules, self._edges = base, rules, edges
        values = [base.rules[rule].weight for rule in rules] + [_written_strength(base, edge) for edge in edges]
        free = [bool(learning and learning.weights) and not base.rules[rule].hard for rule in rules]
        free += [_learns_strength(base, learning, edge) for edge in edges]
        written, learned = torch.tensor(values), torch.tensor(free, dtype=torch.bool).nonzero().view(-1)
        start = written[learned].logit(eps=learning.slack if learning else None)
        for name, tensor in [("written", written), ("learned", learned), ("start", start)]:
            self.register_buffer(name, tensor, persistent=False)
        self.logits = nn.Parameter(start.clone(), requires_grad=len(start) > 0)

    def values(self) -> Tensor:
        return self.written.index_copy(0, self.learned, self.logits.clamp(-_MOST_CERTAIN, _MOST_CERTAIN).sigmoid())

    def forward(self) -> tuple[Tensor, Tensor]:
        """The log-weights and the strengths."""
        weights, strengths = self.values().split([len(self._rules), len(self._edges)])
        return weights.log(), strengths

    def drift(self) -> Tensor:
        """The squared distance of the logits from where the expert put them."""
        return (self.logits - self.start).square().sum()

    def exported(self, digits: int = 6) -> RuleBase:
        """The rule base with the present values written into it."""
        values = [round(value, digits) for value in self.values().tolist()]
        weights = dict(zip(self._rules, values, strict=False))
        strengths = dict(zip(self._edges, values[len(self._rules) :], strict=True))
        rules = []
        for number, rule in enumerate(self._base.rules):
            own = [strengths.get(Edge(number, premise), 1.0) for premise in range(len(rule.premises))]
            changes = {"weight": weights.get(number, rule.weight), "strengths": own if min(own) < 1 else None}
            rules.append(rule if rule.hard else rule.model_copy(update=changes))
        return self._base.with_rules(rules)


def _written_strength(base: RuleBase, edge: Edge) -> float:
    strengths = base.rules[edge.rule].strengths
    return strengths[edge.premise] if strengths else 1.0


def _learns_strength(base: RuleBase, learning: Learning | None, edge: Edge) -> bool:
    rule = base.rules[edge.rule]
    return bool(learning and learning.strengths) and not rule.hard and len(rule.premises) > 1

"""The source article's forward pass, batched, so that its results can be checked."""

import torch
from torch import Tensor

from nsai.rules.engine.indices import Indices
from nsai.rules.engine.inference import swap_bounds
from nsai.rules.engine.weights import Edge, Weights
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.settings import Semantics

_STEPS = 5


class SigmoidMatch(Indices):
    """``match = w·σ(α·Σ sᵢ(pᵢ − threshold))``, and every fact moves by ``damping`` toward the sum of its matches.

    An m-of-n rule is let off one premise for each that it does not need.
    """

    facts: Tensor
    negated: Tensor
    rule_of_edge: Tensor
    conclusions: Tensor
    spare: Tensor
    derived: Tensor

    def __init__(self, base: RuleBase, weights: Weights, semantics: Semantics) -> None:
        super().__init__()
        self._semantics, rules = semantics, weights.rules
        every = (Edge(rule, premise) for rule in rules for premise in range(len(base.premises[rule])))
        edges = list(dict.fromkeys([*weights.edges, *every]))
        local = {rule: number for number, rule in enumerate(rules)}
        self.hold(
            facts=[base.premises[rule][premise][0] for rule, premise in edges],
            negated=[base.premises[rule][premise][1] for rule, premise in edges],
            rule_of_edge=[local[edge.rule] for edge in edges],
            conclusions=[base.index[base.rules[rule].conclusion] for rule in rules],
            spare=[len(base.premises[rule]) - base.rules[rule].needed for rule in rules],
            derived=list(base.supports),
        )

    def forward(self, inputs: Tensor, log_weights: Tensor, strengths: Tensor, bounded: bool) -> tuple[Tensor, Tensor]:
        """The logs of the ``[batch, facts]``, capped at 1, and of the last ``[rules, batch]`` matches."""
        settings, values = self._semantics, inputs.T.clamp(0, 1).index_fill(0, self.derived, 0)
        strengths = torch.cat([strengths, strengths.new_ones(len(self.facts) - len(strengths))])[:, None]
        allowance = self.spare[:, None].to(values.dtype).expand(-1, values.shape[1])
        for _ in range(settings.max_steps or _STEPS):
            premises = values[self.facts]
            premises = premises.where(self.negated[:, None] == 0, 1 - (swap_bounds(premises) if bounded else premises))
            margins = allowance.index_add(0, self.rule_of_edge, strengths * (premises - settings.threshold))
            matches = (settings.alpha * margins).sigmoid() * log_weights.exp()[:, None]
            values = values.lerp(torch.zeros_like(values).index_add(0, self.conclusions, matches), settings.damping)
        return values.clamp(1e-30, 1).log().T, matches.detach().log()

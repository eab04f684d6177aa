"""The source article's forward pass, batched, so that its results can be checked."""

import torch
from torch import Tensor

from nsai.rules.engine.indices import Indices
from nsai.rules.engine.inference import swap_bounds
from nsai.rules.engine.weights import Edge, Weights
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.settings import Semantics

_DEFAULT_STEPS = 5


class SigmoidMatch(Indices):
    """Updates all facts together for a fixed number of steps. Unlike the circuit, this is not logic.

    For a rule of weight w, whose premises have confidences pᵢ and strengths sᵢ, one step is::

        match = w · σ(alpha · (spare + Σ sᵢ·(pᵢ − threshold)))
        fact  = (1 − damping) · fact + damping · Σ matches of the fact's rules

    ``spare`` is the number of premises that an m-of-n rule does not need, and 0 for any other rule.
    """

    premise_facts: Tensor  # [edges]
    negated: Tensor  # [edges], 1 for a negated premise
    rule_of_edge: Tensor  # [edges], as a position in `Weights.rules`
    rules: Tensor  # [rules], their positions in the file
    conclusions: Tensor  # [rules]
    spare: Tensor  # [rules]
    derived_facts: Tensor

    def __init__(self, base: RuleBase, weights: Weights, semantics: Semantics) -> None:
        super().__init__()
        self._semantics = semantics
        rules = weights.rules
        all_edges = (Edge(rule, premise) for rule in rules for premise in range(len(base.premises[rule])))
        edges = list(dict.fromkeys([*weights.edges, *all_edges]))  # those that have strengths come first
        position = {rule: number for number, rule in enumerate(rules)}
        self.hold(
            premise_facts=[base.premises[rule][premise][0] for rule, premise in edges],
            negated=[base.premises[rule][premise][1] for rule, premise in edges],
            rule_of_edge=[position[edge.rule] for edge in edges],
            rules=rules,
            conclusions=[base.index[base.rules[rule].conclusion] for rule in rules],
            spare=[len(base.premises[rule]) - base.rules[rule].needed for rule in rules],
            derived_facts=list(base.supports),
        )

    def forward(self, inputs: Tensor, log_weights: Tensor, strengths: Tensor, bounded: bool) -> tuple[Tensor, Tensor]:
        """Run the updates, with every derived fact starting at 0.

        Args:
            inputs: ``[batch, facts]`` confidences.
            log_weights: ``[rules]``, from `Weights`.
            strengths: Those from `Weights`. All other premises have a strength of 1.
            bounded: Whether the first half of the batch has lower bounds and the second half upper ones.

        Returns:
            The logarithms of the ``[batch, facts]`` values, which are capped at 1, and of the last step's
            ``[rules, batch]`` matches.
        """
        semantics = self._semantics
        values = inputs.T.clamp(0, 1).index_fill(0, self.derived_facts, 0)  # [facts, batch]
        full_strengths = strengths.new_ones(len(self.premise_facts) - len(strengths))
        strengths = torch.cat([strengths, full_strengths])[:, None]
        spare = self.spare[:, None].to(values.dtype).expand(-1, values.shape[1])
        for _ in range(semantics.max_steps or _DEFAULT_STEPS):
            premises = values[self.premise_facts]  # [edges, batch]
            negations = 1 - (swap_bounds(premises) if bounded else premises)
            premises = premises.where(self.negated[:, None] == 0, negations)
            margins = spare.index_add(0, self.rule_of_edge, strengths * (premises - semantics.threshold))
            matches = (semantics.alpha * margins).sigmoid() * log_weights.exp()[:, None]  # [rules, batch]
            targets = torch.zeros_like(values).index_add(0, self.conclusions, matches)
            values = values.lerp(targets, semantics.damping)
        return values.clamp(1e-30, 1).log().T, matches.detach().log()

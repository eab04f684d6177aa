"""One stratum of a rule base as index tensors, evaluated in one batched pass."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from nsai.rules.logic import log_and, log_at_least, log_max, log_or, weakened
from nsai.rules.rulebase import RuleBase, Stratum


class Edge(NamedTuple):
    """One premise of one rule."""

    rule: int
    premise: int


class Indices(nn.Module):
    """Index tensors that follow the engine to its device, and stay out of its state dict."""

    def hold(self, **lists: Sequence[int] | Sequence[Sequence[int]]) -> None:
        for name, values in lists.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)


class _Quorum(Indices):
    """m-of-n rules of about one size, padded to the largest."""

    places: Tensor  # [premises, rules], among the layer's edges; one past the last is padding
    needed: Tensor
    rules: Tensor

    def __init__(self, places: list[list[int]], needed: list[int], rules: list[int], padding: int) -> None:
        super().__init__()
        self.hold(places=list(itertools.zip_longest(*places, fillvalue=padding)), needed=needed, rules=rules)
        self.most_needed = max(needed)


class Layer(Indices):
    """The rules of one stratum.

    Args:
        base: The rules.
        stratum: The facts to derive.
        row_of: The table row of a fact's position, negated or not.
        is_weak: Whether an edge has a strength below 1.

    Attributes:
        rules: The rules, by position in the file, in the order in which ``fire`` gives them.
        weak_edges: The edges that have strengths, in the order in which ``fire`` takes those.
    """

    reads: Tensor
    writes: Tensor
    rule_of_edge: Tensor
    fact_of_rule: Tensor

    def __init__(
        self, base: RuleBase, stratum: Stratum, row_of: Mapping[tuple[int, bool], int], is_weak: Callable[[Edge], bool]
    ) -> None:
        super().__init__()
        self.cyclic = stratum.cyclic
        self.rules = [rule for fact in stratum.facts for rule in base.supports[fact]]
        edges = [Edge(rule, premise) for rule in self.rules for premise in range(len(base.premises[rule]))]
        self.weak_edges = [edge for edge in edges if is_weak(edge)]
        edges = self.weak_edges + [edge for edge in edges if not is_weak(edge)]
        local = {rule: number for number, rule in enumerate(self.rules)}
        self.hold(
            reads=[row_of[base.premises[rule][premise]] for rule, premise in edges],
            writes=stratum.facts,
            rule_of_edge=[local[edge.rule] for edge in edges],
            fact_of_rule=[number for number, fact in enumerate(stratum.facts) for _ in base.supports[fact]],
        )

        def size(rule: int) -> int:
            return len(base.premises[rule]).bit_length()

        place = {edge: number for number, edge in enumerate(edges)}
        partial = sorted((rule for rule in self.rules if base.rules[rule].needed < len(base.premises[rule])), key=size)
        self.quorums = nn.ModuleList(
            _Quorum(
                [[place[Edge(rule, premise)] for premise in range(len(base.premises[rule]))] for rule in rules],
                [base.rules[rule].needed for rule in rules],
                [local[rule] for rule in rules],
                padding=len(edges),
            )
            for rules in (list(group) for _, group in itertools.groupby(partial, key=size))
        )

    def fire(self, premises: Tensor, log_weights: Tensor, strengths: Tensor, minmax: bool) -> Tensor:
        """``[rules, batch]``, from the ``[edges, batch]`` table rows that ``reads`` names."""
        if len(strengths) == len(premises):
            premises = weakened(premises, strengths)
        elif len(strengths):
            weak, firm = premises.split([len(strengths), len(premises) - len(strengths)])
            premises = torch.cat([weakened(weak, strengths), firm])
        count = len(self.rules)
        fired = -log_max(-premises, self.rule_of_edge, count) if minmax else log_and(premises, self.rule_of_edge, count)
        if self.quorums:
            premises = torch.cat([premises, premises.new_full((1, premises.shape[1]), -torch.inf)])
        for quorum in cast(Iterable[_Quorum], self.quorums):
            votes = premises[quorum.places]
            if minmax:
                rank = (quorum.needed - 1)[None, :, None].expand_as(votes[:1])
                enough = votes.sort(dim=0, descending=True).values.gather(0, rank)[0]
            else:
                enough = log_at_least(votes, quorum.needed, quorum.most_needed)
            fired = fired.index_copy(0, quorum.rules, enough)
        return fired + log_weights[:, None]

    def conclude(self, fired: Tensor, minmax: bool) -> Tensor:
        """``[facts, batch]``. In a cycle a noisy-OR would count a fact's own echo as new evidence, so max serves."""
        return (log_max if minmax or self.cyclic else log_or)(fired, self.fact_of_rule, len(self.writes))

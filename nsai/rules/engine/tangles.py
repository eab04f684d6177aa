"""Finds the parts of a rule base on which the product and the noisy-OR would not be exact.

Those connectives are exact where their operands are independent. A fact is *uncertain* if it depends on a chance: an
input between 0 and 1, a weight or a strength. Any other fact is a constant within its case, and can be shared freely.
An uncertain fact is *tangled* if

- two of its premises depend on one uncertain fact, or on one exclusive group of inputs,
- it is in a cycle,
- a constraint depends on it, or
- one of its premises is tangled.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import networkx as nx

from nsai.rules.engine.weights import Weights
from nsai.rules.language.rulebase import Prohibition, RuleBase


class Tangle(NamedTuple):
    """Facts that must be computed together. Two tangles of a rule base are independent.

    Attributes:
        facts: The tangled facts, whose values the tangle gives.
        expanded: The derived facts whose rules it includes: the tangled ones, and those that lead to what they share.
            They are in topological order, which is often the best order for a diagram's variables.
        shared: The facts whose truth it tracks. Any other premise is independent of all else, so its confidence is
            enough. A shared fact that is not expanded is a chance of its own.
        prohibitions: The constraints that its facts are conditioned on.
        size: The number of premises in its rules and constraints.
    """

    facts: list[int]
    expanded: list[int]
    shared: frozenset[int]
    prohibitions: list[Prohibition]
    size: int


def find_tangles(base: RuleBase, weights: Weights, graded: Iterable[int]) -> list[Tangle]:
    """List the tangles, smallest first.

    Args:
        base: The rules.
        weights: Says which rules have a weight or a strength that can be below 1.
        graded: The positions of the input facts that can be between 0 and 1.
    """
    uncertain = set(graded)
    unsure_rules = {edge.rule for edge in weights.edges}.union(filter(weights.is_weighted, weights.rules))
    if not (uncertain or unsure_rules or base.prohibitions):
        return []
    return sorted(_Analysis(base, uncertain, unsure_rules).tangles(), key=lambda tangle: tangle.size)


class _Analysis:
    """Follows the dependencies between uncertain facts. The *source* of a fact is itself, or its group of inputs."""

    def __init__(self, base: RuleBase, uncertain: set[int], unsure_rules: set[int]) -> None:
        self._base = base
        self._groups = {fact: group for group in base.input_groups for fact in group}
        self._cyclic = {fact for cycle in base.cycles for fact in cycle}
        # For each uncertain derived fact, in topological order, its uncertain premises with their repeats.
        self._premises: dict[int, list[int]] = {}
        for facts in _components(base):
            rules = [rule for fact in facts for rule in base.supports[fact]]
            if not unsure_rules.isdisjoint(rules) or not uncertain.isdisjoint(self._named(rules)):
                uncertain.update(facts)
                for fact in facts:
                    self._premises[fact] = [other for other in self._named(base.supports[fact]) if other in uncertain]
        self._constrained = [[fact for fact in each.facts if fact in uncertain] for each in base.prohibitions]

    def tangles(self) -> Iterator[Tangle]:
        base = self._base
        tangled = self._tangled()
        uses = self._uses(_closure(tangled, self._below))
        modules: set[int] = set()  # the facts that nothing else in a tangle shares anything with

        def is_private(fact: int) -> bool:
            is_leaf = fact in modules or fact not in self._premises
            return is_leaf and fact not in tangled and uses[self._source(fact)] == 1

        for fact, premises in self._premises.items():
            if fact not in tangled and all(map(is_private, premises)):
                modules.add(fact)

        def shared_below(fact: int) -> list[int]:
            return [] if fact in modules else [other for other in self._below(fact) if not is_private(other)]

        graph: nx.Graph[int] = nx.Graph()  # its nodes are facts, and ~n for constraint n
        for fact in sorted(_closure(tangled, shared_below)):
            graph.add_node(fact)
            graph.add_edges_from((fact, other) for other in shared_below(fact))
        for number, facts in enumerate(self._constrained):
            graph.add_node(~number)
            graph.add_edges_from((~number, fact) for fact in facts)
        ranks = {fact: rank for rank, fact in enumerate(self._premises)}
        for nodes in map(sorted, nx.connected_components(graph)):
            facts = [node for node in nodes if node >= 0]
            # In depth-first order, each branch of a hierarchy has its variables side by side.
            visited = nx.dfs_preorder_nodes(graph, nodes[0]) if nodes[0] < 0 else ()
            prohibitions = [base.prohibitions[~node] for node in visited if node < 0]
            expanded = sorted((fact for fact in facts if fact in ranks and fact not in modules), key=ranks.__getitem__)
            size = sum(len(base.premises[rule]) for fact in expanded for rule in base.supports[fact])
            size += sum(len(each.facts) for each in prohibitions)
            yield Tangle([fact for fact in facts if fact in tangled], expanded, frozenset(facts), prohibitions, size)

    def _tangled(self) -> set[int]:
        """Pass up, as the bits of an integer, the sources with several uses that each fact depends on."""
        tangled = _closure((fact for facts in self._constrained for fact in facts), self._below)
        uses_left = self._uses(self._premises)
        bits = {source: bit for bit, source in enumerate(source for source, count in uses_left.items() if count > 1)}
        reach: dict[int, int] = {}
        for fact, premises in self._premises.items():
            if fact in self._cyclic or not tangled.isdisjoint(premises):
                tangled.add(fact)
            reached = 0
            for source in map(self._source, premises):
                uses_left[source] -= 1
                below = reach.get(source, 0) if uses_left[source] else reach.pop(source, 0)
                if fact not in tangled:
                    below |= 1 << bits[source] if source in bits else 0
                    if reached & below:
                        tangled.add(fact)
                    reached |= below
            if uses_left[fact] and fact not in tangled:
                reach[fact] = reached
        return tangled

    def _named(self, rules: Iterable[int]) -> list[int]:
        return [fact for rule in rules for fact, _ in self._base.premises[rule]]

    def _below(self, fact: int) -> list[int]:
        """List a derived fact's uncertain premises. The facts of a group all lead to its first, and that to all."""
        if group := self._groups.get(fact):
            return group if fact == group[0] else group[:1]
        return self._premises.get(fact, [])

    def _source(self, fact: int) -> int:
        return self._groups[fact][0] if fact in self._groups else fact

    def _uses(self, facts: Iterable[int]) -> Counter[int]:
        """Count how often the rules of some facts name each source."""
        return Counter(self._source(premise) for fact in facts for premise in self._premises.get(fact, ()))


def _components(base: RuleBase) -> Iterator[list[int]]:
    """Yield each derived fact by itself, or with its whole cycle, in topological order."""
    cycles = {cycle[0]: cycle for cycle in base.cycles}
    for facts, cyclic in base.strata:
        if cyclic:
            yield from (cycles[fact] for fact in facts if fact in cycles)
        else:
            yield from ([fact] for fact in facts)


def _closure(facts: Iterable[int], neighbours: Callable[[int], list[int]]) -> set[int]:
    reached = set(facts)
    pending = list(reached)
    while pending:
        new = set(neighbours(pending.pop())) - reached
        reached |= new
        pending += new
    return reached

"""The rule base: the one place that maps ids to positions, and that orders facts by what they depend on."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import networkx as nx

from nsai.rules.language.schema import VERSION, Fact, Rule, RuleFile, Source


class Stratum(NamedTuple):
    """Derived facts that can be evaluated together, because they need only inputs and earlier strata."""

    facts: list[int]  # their positions
    cyclic: bool  # whether they also need each other, so that they must be iterated to a fixed point


class Prohibition(NamedTuple):
    """An integrity constraint: ``needed`` of its literals never hold together, ``unless`` a fact holds too."""

    position: int  # in `RuleBase.prohibitions`
    id: str
    literals: list[tuple[int, bool]]  # the position of each one's fact, and whether it is negated
    needed: int
    unless: int | None

    @property
    def facts(self) -> list[int]:
        """The positions of all facts that it names."""
        named = [fact for fact, _ in self.literals]
        return named if self.unless is None else [*named, self.unless]


class RuleBase:
    """A checked rule file, in which facts and rules are known by their positions. Make one with `load_rules`.

    Attributes:
        file: The content of the file. ``facts``, ``rules`` and ``exclusive`` are its three lists.
        index: For each fact's id, its position, which is its column in every tensor.
        supports: For each derived fact's position, the positions of the rules that conclude it. No other fact is a
            key, so ``fact in supports`` says whether a fact is derived.
        premises: For each rule, the position of each premise's fact and whether it is negated.
    """

    def __init__(self, file: RuleFile) -> None:
        self.file = file
        self.facts = file.facts
        self.rules = file.rules
        self.exclusive = file.exclusive
        self.index = {fact.id: position for position, fact in enumerate(self.facts)}
        self.premises = [[(self.index[fact], negated) for fact, negated in rule.literals] for rule in self.rules]
        concluding = defaultdict(list)
        for number, rule in enumerate(self.rules):
            concluding[rule.conclusion].append(number)
        self.supports = {
            position: concluding[fact.id]
            for position, fact in enumerate(self.facts)
            if fact.source == "derived" or (fact.source is None and fact.id in concluding)
        }

    def declared_source(self, fact: Fact) -> Source | None:
        """Say where a fact's value comes from, as far as the rule file settles that.

        Returns:
            ``None`` if it depends on the table: the fact's column if there is one, and otherwise perception.
        """
        if self.index[fact.id] in self.supports:
            return "derived"
        return fact.source or ("when" if fact.when else None)

    def needs(self, fact: int) -> list[int]:
        """List the facts in the premises of a fact's rules, each of them once."""
        used = (premise for rule in self.supports.get(fact, ()) for premise, _ in self.premises[rule])
        return list(dict.fromkeys(used))

    @functools.cached_property
    def input_groups(self) -> list[list[int]]:
        """The facts of each exclusive group that is observed or perceived."""
        groups = ([self.index[name] for name in group.facts] for group in self.exclusive)
        return [group for group in groups if group[0] not in self.supports]

    def binds_perception(self, rule: Rule) -> bool:
        """Say whether a rule is a constraint. It cannot derive a perceived fact, but a certain hard rule binds it."""
        if not rule.hard or self.facts[self.index[rule.conclusion]].source != "perception":
            return False
        return rule.weight == min(rule.premise_strengths) == 1

    @functools.cached_property
    def prohibitions(self) -> list[Prohibition]:
        """The file's constraints, followed by the rules that bind perception."""
        found: list[Prohibition] = []
        for constraint in self.file.constraints:
            literals = [(self.index[fact], negated) for fact, negated in constraint.literals]
            found.append(Prohibition(len(found), constraint.id, literals, constraint.at_least or len(literals), None))
        for rule, premises in zip(self.rules, self.premises, strict=True):
            if self.binds_perception(rule):
                found.append(Prohibition(len(found), rule.id, premises, rule.needed, self.index[rule.conclusion]))
        return found

    @functools.cached_property
    def final(self) -> list[int]:
        """The derived facts that nothing outside their own cycle needs."""
        return self._facts_in(component for component in self._components if not self._components.out_degree(component))

    @functools.cached_property
    def cycles(self) -> list[list[int]]:
        """The sets of facts that all depend on each other. A fact that is its own premise counts as one."""
        components = (self._facts_in([component]) for component in self._components)
        return sorted(facts for facts in components if len(facts) > 1 or facts[0] in self.needs(facts[0]))

    @functools.cached_property
    def strata(self) -> list[Stratum]:
        """The derived facts in topological order. At each depth, those in cycles form a stratum of their own."""
        in_cycles = {fact for cycle in self.cycles for fact in cycle}
        strata = []
        for generation in nx.topological_generations(self._components):
            facts = self._facts_in(generation)
            strata.append(Stratum([fact for fact in facts if fact not in in_cycles], cyclic=False))
            strata.append(Stratum([fact for fact in facts if fact in in_cycles], cyclic=True))
        return [stratum for stratum in strata if stratum.facts]

    def with_rules(self, rules: list[Rule]) -> "RuleBase":
        """Return a rule base with the same facts and groups, and other rules. They are not checked again."""
        return RuleBase(self.file.model_copy(update={"rules": rules}))

    @functools.cached_property
    def as_json(self) -> str:
        """The result of `as_dict` as JSON text."""
        return json.dumps(self.as_dict())

    def as_dict(self) -> dict[str, Any]:
        """Return the content of a rule file, which `load_rules` reads back as the same rules."""
        return {"version": VERSION} | self.file.model_dump(exclude_defaults=True, exclude={"json_schema"})

    @functools.cached_property
    def _components(self) -> "nx.DiGraph[int]":
        """The dependency graph of the derived facts, with each strongly connected component as one node."""
        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(self.supports)
        graph.add_edges_from(
            (need, fact) for fact in self.supports for need in self.needs(fact) if need in self.supports
        )
        return nx.condensation(graph)

    def _facts_in(self, components: Iterable[int]) -> list[int]:
        return sorted(fact for component in components for fact in self._components.nodes[component]["members"])

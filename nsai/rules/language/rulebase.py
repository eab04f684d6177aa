"""The registry: the one place that maps ids to positions, and that orders facts by what they depend on."""

import functools
import json
from collections import defaultdict
from typing import Any, NamedTuple

import networkx as nx

from nsai.rules.language.schema import VERSION, Fact, Rule, RuleFile, Source


class Stratum(NamedTuple):
    """Derived facts, by position, that need only earlier strata or, if ``cyclic``, also each other."""

    facts: list[int]
    cyclic: bool


class RuleBase:
    """A checked rule file. Make one with `load_rules`.

    Attributes:
        index: Each fact's position in every tensor.
        supports: For each derived fact's position, the positions of the rules that conclude it.
        premises: For each rule, the position of each premise's fact and whether it is negated.
    """

    def __init__(self, file: RuleFile) -> None:
        self.file, self.facts, self.rules, self.exclusive = file, file.facts, file.rules, file.exclusive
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
        """``None`` where it depends on the table: the fact's column if there is one, and else perception."""
        if self.index[fact.id] in self.supports:
            return "derived"
        return fact.source or ("when" if fact.when else None)

    def needs(self, fact: int) -> list[int]:
        """The facts in the premises of a fact's rules."""
        used = (premise for rule in self.supports.get(fact, ()) for premise, _ in self.premises[rule])
        return list(dict.fromkeys(used))

    @functools.cached_property
    def final(self) -> list[int]:
        """The derived facts that nothing outside their own cycle needs."""
        groups = self._condensed
        return sorted(
            fact for group in groups if not groups.out_degree(group) for fact in groups.nodes[group]["members"]
        )

    @functools.cached_property
    def cycles(self) -> list[list[int]]:
        groups = (sorted(self._condensed.nodes[group]["members"]) for group in self._condensed)
        return sorted(group for group in groups if len(group) > 1 or group[0] in self.needs(group[0]))

    @functools.cached_property
    def strata(self) -> list[Stratum]:
        looped = {fact for cycle in self.cycles for fact in cycle}
        strata = []
        for generation in nx.topological_generations(self._condensed):
            facts = sorted(fact for group in generation for fact in self._condensed.nodes[group]["members"])
            strata += [
                Stratum([fact for fact in facts if (fact in looped) == cyclic], cyclic) for cyclic in (False, True)
            ]
        return [stratum for stratum in strata if stratum.facts]

    @functools.cached_property
    def _condensed(self) -> "nx.DiGraph[int]":
        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(self.supports)
        graph.add_edges_from(
            (need, fact) for fact in self.supports for need in self.needs(fact) if need in self.supports
        )
        return nx.condensation(graph)

    def with_rules(self, rules: list[Rule]) -> "RuleBase":
        return RuleBase(self.file.model_copy(update={"rules": rules}))

    @functools.cached_property
    def as_json(self) -> str:
        return json.dumps(self.as_dict())

    def as_dict(self) -> dict[str, Any]:
        """What `load_rules` reads back as the same rules."""
        return {"version": VERSION} | self.file.model_dump(exclude_defaults=True, exclude={"json_schema"})

"""Translates tangles into a ground program of `nsai.logic`.

Every input fact, weight and strength is an independent chance. The chances that only one rule needs are multiplied
into one choice of the program, which keeps its diagram small.

Where inputs can be unknown, each fact gets two atoms, or *rails*: whether it holds for certain, and whether it
possibly holds. ``not x`` is certain where x is not possible. The probabilities of the two rails bound the fact's,
whatever the unknowns are.
"""

import enum
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from nsai.logic.ground import GroundProgram
from nsai.rules.engine.tangles import Tangle
from nsai.rules.engine.weights import Edge, Weights
from nsai.rules.language.rulebase import Prohibition, RuleBase

_Rails = tuple[int, ...]
"""One literal, or with unknowns the certain one and then the possible one."""


class Factor(NamedTuple):
    """A premise, whose value is ``1 − strength·(1 − confidence)``."""

    source: int  # a fact's position, or one of the further columns that `Positions` lists
    negated: bool = False
    strength: int | None = None  # a position in `Weights.edges`


class Chance(NamedTuple):
    """An event that is independent of all others, whose probability is the product of some factors and a weight."""

    factors: list[Factor]
    weight: int | None = None  # a position in `Weights.rules`


class Outcome(enum.IntEnum):
    """What a choice can say of a chance. ``OPEN`` is possible but not certain."""

    TRUE = 0
    FALSE = 1
    OPEN = 2


class Query(NamedTuple):
    """The roots that give one bound on one value, which is ``holds / (holds + fails)``, or else ``plain``."""

    holds: int  # the event together with the constraints
    fails: int  # its negation together with them
    given: int  # that the constraints can be kept. Where this is impossible, the value is ``plain``
    plain: int  # the event by itself


class Positions:
    """Says where a rule base's numbers are found.

    Factors read a table whose columns are the facts, then those of `InputGroups.sources`, and last a false one.

    Attributes:
        weights: For each rule whose weight can be below 1, its position in `Weights.rules`.
        strengths: For each premise that has a strength, its position in `Weights.edges`.
        groups: For each input fact in an exclusive group, the facts of that group.
        rest: For the first fact of each such group, the column with the chance that its known facts leave.
        is_unknown: For each fact of those groups, the column that says whether it is unknown.
        false: The false column.
    """

    def __init__(self, base: RuleBase, weights: Weights) -> None:
        self.weights = {rule: place for place, rule in enumerate(weights.rules) if weights.is_weighted(rule)}
        self.strengths = {edge: place for place, edge in enumerate(weights.edges)}
        self.groups = {fact: group for group in base.input_groups for fact in group}
        columns = itertools.count(len(base.facts))
        self.rest = {group[0]: next(columns) for group in base.input_groups}
        self.is_unknown = {fact: next(columns) for fact in self.groups}
        self.false = next(columns)


class Translation:
    """The ground program of some tangles. Each tangle's choices and roots follow those of the one before.

    Args:
        base: The rules.
        positions: Says where their numbers are found.
        tangles: The tangles to translate.
        bounded: Whether inputs can be unknown.

    Attributes:
        bounded: As given.
        program: The ground program.
        roots: The literals whose probabilities are needed.
        chances: What the probabilities of the program's outcomes are computed from.
        outcomes: For each of the program's outcomes, the position of its chance and what it says of that.
        facts: The positions of the tangled facts.
        rules: Those of their rules.
        fact_queries: For each of ``facts``, a query for each rail. A query holds positions in ``roots``.
        rule_queries: The same for each of ``rules``.
        constraints: For each constraint, its position in `RuleBase.prohibitions`, the root that says that it can be
            kept, and the root that says so of all constraints of its tangle.
    """

    def __init__(self, base: RuleBase, positions: Positions, tangles: Sequence[Tangle], bounded: bool) -> None:
        self._base, self._positions, self.bounded = base, positions, bounded
        self._rail_count = 2 if bounded else 1
        self.program = GroundProgram()
        self.roots: list[int] = []
        self.chances: list[Chance] = []
        self.outcomes: list[tuple[int, Outcome]] = []
        self.facts: list[int] = []
        self.rules: list[int] = []
        self.fact_queries: list[list[Query]] = []
        self.rule_queries: list[list[Query]] = []
        self.constraints: list[tuple[int, int, int]] = []
        for tangle in tangles:
            self._add_tangle(tangle)

    def _add_tangle(self, tangle: Tangle) -> None:
        self._shared = tangle.shared
        self._atoms = {fact: self._new_rails() for fact in tangle.expanded}
        self._root_positions: dict[int, int] = {}
        bodies = {}
        for fact in tangle.expanded:
            for rule in self._base.supports[fact]:
                bodies[rule] = self._rule_body(rule)
                self._derive(bodies[rule], head=self._atoms[fact])

        kept = [_negation(self._derive(self._prohibited(each))) for each in tangle.prohibitions]
        all_kept = self._derive(kept)
        for prohibition, rails in zip(tangle.prohibitions, kept, strict=True):
            self.constraints.append((prohibition.position, self._root(rails[-1]), self._root(all_kept[-1])))
        never = self._root(self.program.atom())
        for fact in tangle.facts:
            # A fact is a ratio even with no constraint, since 1 − p would be lost to rounding where p is near 1.
            self.facts.append(fact)
            self.fact_queries.append(self._ratio_queries(self._fact(fact), all_kept, bool(kept)))
            for rule in self._base.supports.get(fact, ()):
                fires = self._derive(bodies[rule])
                self.rules.append(rule)
                if kept:
                    self.rule_queries.append(self._ratio_queries(fires, all_kept, constrained=True))
                else:
                    self.rule_queries.append([Query(never, never, never, self._root(rail)) for rail in fires])

    def _ratio_queries(self, event: _Rails, kept: _Rails, constrained: bool) -> list[Query]:
        """Ask for P(event | constraints). It is least where the event is only certain and its negation possible."""
        holds, fails = (self._derive([side, kept]) if constrained else side for side in (event, _negation(event)))
        return [
            Query(*map(self._root, (holding, failing, kept[-1], plain)))
            for holding, failing, plain in zip(holds, reversed(fails), event, strict=True)
        ]

    def _rule_body(self, rule: int) -> list[_Rails]:
        premises = [
            Factor(fact, negated, self._positions.strengths.get(Edge(rule, number)))
            for number, (fact, negated) in enumerate(self._base.premises[rule])
        ]
        return self._body(premises, self._base.rules[rule].needed, self._positions.weights.get(rule))

    def _prohibited(self, prohibition: Prohibition) -> list[_Rails]:
        body = self._body([Factor(*literal) for literal in prohibition.literals], prohibition.needed)
        return body if prohibition.unless is None else [*body, self._premise(Factor(prohibition.unless, True))]

    def _body(self, premises: list[Factor], needed: int, weight: int | None = None) -> list[_Rails]:
        """List the events that must all happen for a rule to fire."""
        if needed < len(premises):
            events, own = [self._derive([self._premise(premise) for premise in premises], at_least=needed)], []
        else:
            events = [self._premise(premise) for premise in premises if premise.source in self._shared]
            own = [premise for premise in premises if premise.source not in self._shared]
        if own or weight is not None:
            events.append(self._choose(Chance(own, weight), can_be_open=bool(own)))
        return events

    def _premise(self, premise: Factor) -> _Rails:
        if premise.source not in self._shared:
            return self._choose(Chance([premise]), can_be_open=True)
        holds = _negation(self._fact(premise.source)) if premise.negated else self._fact(premise.source)
        if premise.strength is None:
            return holds
        excused = self._choose(Chance([Factor(self._positions.false, strength=premise.strength)]), can_be_open=False)
        return self._derive([holds, excused], at_least=1)

    def _fact(self, fact: int) -> _Rails:
        if fact not in self._atoms:
            if fact in self._positions.groups:
                self._choose_among(self._positions.groups[fact])
            else:
                self._atoms[fact] = self._choose(Chance([Factor(fact)]), can_be_open=True)
        return self._atoms[fact]

    def _choose(self, chance: Chance, can_be_open: bool) -> _Rails:
        """Add a choice that says whether a chance comes true."""
        outcomes = list(Outcome) if can_be_open and self.bounded else [Outcome.TRUE, Outcome.FALSE]
        self.outcomes += [(len(self.chances), outcome) for outcome in outcomes]
        self.chances.append(chance)
        true, false, *_ = self.program.add_choice(len(outcomes))
        return (true, ~false)[: self._rail_count]

    def _choose_among(self, group: list[int]) -> None:
        """Add one choice for an exclusive group. What its known facts leave may belong to any that is unknown."""
        for source in [*group, self._positions.rest[group[0]]]:
            self.outcomes.append((len(self.chances), Outcome.TRUE))
            self.chances.append(Chance([Factor(source)]))
        *chosen, rest = self.program.add_choice(len(group) + 1)
        for fact, atom in zip(group, chosen, strict=True):
            self._atoms[fact] = (atom,)
            if self.bounded:
                is_unknown, _ = self._choose(Chance([Factor(self._positions.is_unknown[fact])]), can_be_open=False)
                possible = self.program.add_rule(self.program.atom(), [atom])
                self._atoms[fact] = atom, self.program.add_rule(possible, [rest, is_unknown])

    def _derive(self, body: Sequence[_Rails], at_least: int | None = None, head: _Rails | None = None) -> _Rails:
        """Add a rule on each rail, for new atoms unless a ``head`` is given."""
        head = head or self._new_rails()
        for rail, atom in enumerate(head):
            self.program.add_rule(atom, [event[rail] for event in body], at_least)
        return head

    def _new_rails(self) -> _Rails:
        return tuple(self.program.atom() for _ in range(self._rail_count))

    def _root(self, literal: int) -> int:
        if literal not in self._root_positions:
            self._root_positions[literal] = len(self.roots)
            self.roots.append(literal)
        return self._root_positions[literal]


def _negation(event: _Rails) -> _Rails:
    return tuple(~literal for literal in reversed(event))

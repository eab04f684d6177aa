"""A rule base compiled into gates, stratum by stratum, for one device."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from nsai.rules.engine import connectives
from nsai.rules.engine.gates import Conclusion, Connective, Gate, Negation, Weakening
from nsai.rules.engine.indices import Bags, index_tensor
from nsai.rules.engine.weights import Weights
from nsai.rules.language.rulebase import RuleBase, Stratum

_RULES_A_LAYER = 2_000


class Layer(NamedTuple):
    gates: list[Gate]
    cyclic: bool


class Circuit:
    """The table has a row for each fact, one that stays false, one for each negated fact, and a layer's workings.

    The table of gradients has a row for each fact's own gradient, and then one for each item of each gate.

    Attributes:
        layers: In the order of evaluation. The last gate of a cyclic one writes its facts.
        rows: The size of the table.
        gradient_rows: The size of the table of gradients.
        rule_rows: Where the rules are in that, in the order of their weights.
        given: The facts that are not derived.
        input_readers: For each of those, the rows there that make up its gradient.
    """

    def __init__(self, base: RuleBase, weights: Weights, minmax: bool, device: torch.device) -> None:
        self._base, self._weights, self._minmax, self._device = base, weights, minmax, device
        self._false = len(base.facts)
        negated = sorted({fact for premises in base.premises for fact, negated in premises if negated})
        self._negated = {fact: row for row, fact in enumerate(negated, start=self._false + 1)}
        self.rows = self._first_working = self._false + 1 + len(negated)
        self.rule_rows = slice(len(base.facts), len(base.facts) + len(weights.rules))
        self.gradient_rows, self._rules_taken, self._edges_taken = self.rule_rows.stop, 0, 0
        self._readers = defaultdict(list, {fact: [fact] for fact in range(len(base.facts))})
        self._readers_of: dict[Gate, list[list[int]]] = {}
        self._weak = set(weights.edges)

        self.layers: list[Layer] = []
        self._negate([fact for fact in negated if not base.supports.get(fact)])
        for part in (part for stratum in base.strata for part in _parts(base, stratum)):
            self._derive(part)
            self._negate([fact for fact in part.facts if fact in self._negated])
        for gate, readers in self._readers_of.items():
            gate.readers = Bags(readers, device)
        given = [fact for fact in range(len(base.facts)) if fact not in base.supports]
        self.given, self.input_readers = index_tensor(given, device), Bags([self._readers[f] for f in given], device)
        del self._readers, self._readers_of, self._weak

    def _negate(self, facts: list[int]) -> None:
        if facts:
            self.layers.append(Layer([], cyclic=False))
            self._add(Negation, [[[fact]] for fact in facts], [self._negated[fact] for fact in facts])

    def _derive(self, stratum: Stratum) -> None:
        base = self._base
        self.layers.append(Layer([], stratum.cyclic))
        self._working = self._first_working
        bodies = {
            rule: [self._negated[fact] if negated else fact for fact, negated in base.premises[rule]]
            for fact in stratum.facts
            for rule in base.supports[fact]
        }
        self._weaken(bodies)
        self._count(bodies)
        # In a cycle a noisy-OR would count a fact's own echo as new evidence, so max serves.
        either = connectives.most if self._minmax or stratum.cyclic else connectives.noisy_or
        span = slice(self._rules_taken, self._rules_taken + len(bodies))
        groups = [[bodies[rule] for rule in base.supports[fact]] for fact in stratum.facts]
        gate = self._add(Conclusion, groups, stratum.facts, either if len(bodies) > len(groups) else None)
        gate.span = span if any(map(self._weights.counts, bodies)) else None

    def _weaken(self, bodies: dict[int, list[int]]) -> None:
        """Points each premise that has a strength at its weakened value."""
        if weak := [(rule, n) for rule, body in bodies.items() for n in range(len(body)) if (rule, n) in self._weak]:
            rows = self._workings(len(weak))
            gate = self._add(Weakening, [[[bodies[rule][n]]] for rule, n in weak], rows)
            gate.span = slice(self._edges_taken, self._edges_taken + len(weak))
            self._edges_taken += len(weak)
            for (rule, n), row in zip(weak, rows, strict=True):
                bodies[rule][n] = row

    def _count(self, bodies: dict[int, list[int]]) -> None:
        """Gives each rule that is not a plain product one premise: whether enough of its own hold."""
        needs, alike = self._base.rules, defaultdict(list)
        for rule, body in bodies.items():
            if len(body) > 1 and (self._minmax or needs[rule].needed < len(body)):
                kind = "any" if needs[rule].needed == 1 else "all" if needs[rule].needed == len(body) else None
                alike[kind or len(body).bit_length()].append(rule)
        for sort, rules in alike.items():
            groups = [[[row] for row in bodies[rule]] for rule in rules]
            connective: Connective = (
                connectives.least if sort == "all" else connectives.most if self._minmax else connectives.noisy_or
            )
            if sort not in {"any", "all"}:
                size, needed = max(map(len, groups)), [needs[rule].needed for rule in rules]
                groups = [group + [[self._false]] * (size - len(group)) for group in groups]
                quorum = (
                    connectives.ranked
                    if self._minmax
                    else functools.partial(connectives.at_least, most_needed=max(needed))
                )
                connective = functools.partial(quorum, needed=index_tensor(needed, self._device))
            rows = self._workings(len(rules))
            self._add(Gate, groups, rows, connective)
            bodies.update((rule, [row]) for rule, row in zip(rules, rows, strict=True))

    def _workings(self, count: int) -> range:
        """Rows that only this layer reads, and that the next may use again."""
        rows = range(self._working, self._working + count)
        self._working, self.rows = rows.stop, max(self.rows, rows.stop)
        self._readers.update((row, []) for row in rows)
        return rows

    def _add(
        self,
        kind: type[Gate],
        groups: Sequence[Sequence[list[int]]],
        writes: Sequence[int],
        connective: Connective | None = None,
    ) -> Gate:
        """``groups`` holds, for each row to write, the rows of each of its items."""
        items, layer = list(itertools.chain.from_iterable(groups)), self.layers[-1]
        ends = itertools.pairwise(itertools.accumulate(map(len, groups), initial=0))
        members = Bags(list(itertools.starmap(range, ends)), self._device)
        gate = kind(Bags(items, self._device), members, index_tensor(writes, self._device), connective)
        if kind is Conclusion:
            first, self._rules_taken = self.rule_rows.start + self._rules_taken, self._rules_taken + len(items)
        else:
            first, self.gradient_rows = self.gradient_rows, self.gradient_rows + len(items)
        gate.sends, gate.cyclic = slice(first, first + len(items)), layer.cyclic
        for item, rows in enumerate(items, start=first):
            for row in rows:
                self._readers[row].append(item)
        self._readers_of[gate] = [self._readers[row] for row in writes]
        layer.gates.append(gate)
        return gate


def _parts(rules: RuleBase, stratum: Stratum) -> Iterator[Stratum]:
    """Its facts that have rules. A large stratum goes in parts, whose values stay in a processor's cache."""
    facts = [fact for fact in stratum.facts if rules.supports[fact]]
    before = dict(zip(facts, itertools.accumulate((len(rules.supports[f]) for f in facts), initial=0), strict=False))
    for _, part in itertools.groupby(facts, lambda fact: 0 if stratum.cyclic else before[fact] // _RULES_A_LAYER):
        yield stratum._replace(facts=list(part))

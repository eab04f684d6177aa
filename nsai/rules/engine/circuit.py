"""Compiles a rule base into a circuit: layers of gates that work on the rows of two tables.

The **value table** is ``[rows, batch]``, and holds log-confidences. Its rows are, in order:

1. one for each fact,
2. one that is always false, for padding,
3. one for the negation of each fact that some premise negates,
4. scratch rows for a layer's intermediate results, which the next layer uses again.

Each stratum of the rule base becomes a layer with up to three kinds of gate. Take the rules ``c ← a, not b`` and
``c ← at least 2 of (d, e, f)``, where d has a strength below 1:

1. A `Weakening` gate writes d's weakened value into a scratch row.
2. A plain `Gate` reads that row, e and f, and writes the chance that two of them hold into another scratch row.
3. A `Conclusion` gate forms one item for each rule. The first is the sum of the rows of ``a`` and ``not b``, and the
   second is the scratch row of step 2. It adds the log-weights, and writes the OR of the items into the row of c.

A layer with one `Negation` gate follows, if later rules need ``not c``.

The **gradient table** is ``[gradient rows, batch]``. It has a row for each fact, with the gradient that autograd
hands in, then a row for each rule, then one for each item of the other gates. A gate writes only the rows of its own
items. The gradient of a value is the sum over its *readers*: the rows of the items that read it, and a fact's own row.
So the backward pass gathers and sums just as the forward pass does, and never has to scatter.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from nsai.rules.engine import connectives
from nsai.rules.engine.gates import Conclusion, Connective, Gate, Negation, Weakening
from nsai.rules.engine.indices import Bags, index_tensor
from nsai.rules.engine.weights import Weights
from nsai.rules.language.rulebase import RuleBase, Stratum

_RULES_PER_LAYER = 2_000

_Bodies = dict[int, list[int]]
"""For each rule of a layer, the rows of the value table whose AND is the rule's body."""
_Item = list[int]
"""The rows of the value table that one item of a gate sums."""


class Layer(NamedTuple):
    """Gates that run in order: once, or until a fixed point if ``cyclic``. The last one writes the layer's results."""

    gates: list[Gate]
    cyclic: bool


class Circuit(NamedTuple):
    """A compiled rule base on one device. It has only indices, and gets the weights anew in each pass.

    Attributes:
        layers: The layers, in the order of evaluation.
        value_row_count: The height of the value table.
        gradient_row_count: The height of the gradient table.
        rule_rows: The rules' rows in the gradient table, in the order of their weights.
        input_facts: The positions of the facts that are not derived.
        input_readers: For each of those facts, the rows of the gradient table that add up to its gradient.
        parameters: If some rules are left out, the positions of the weights and of the strengths of the others.
    """

    layers: list[Layer]
    value_row_count: int
    gradient_row_count: int
    rule_rows: slice
    input_facts: Tensor
    input_readers: Bags
    parameters: tuple[Tensor, Tensor] | None


@torch.inference_mode(False)  # autograd cannot save an index that was made in inference mode
def build_circuit(
    base: RuleBase, weights: Weights, minmax: bool, device: torch.device, left_out: Set[int] = frozenset()
) -> Circuit:
    """Compile a rule base for one device.

    Args:
        base: The rules.
        weights: Says which rules have weights and which premises have strengths. Their values are not read.
        minmax: Whether AND and OR are min and max, rather than the product and the noisy-OR.
        device: Where the circuit's index tensors go.
        left_out: Derived facts that stay false, because they are computed elsewhere. No other may depend on them.
    """
    return _CircuitBuilder(base, weights, minmax, device, left_out).build()


class _CircuitBuilder:
    """Hands out the rows of both tables while it adds gates in the order of evaluation.

    That is also the order of `Weights.rules` and `Weights.edges`, so each gate's parameters are the next slice.
    """

    def __init__(
        self, base: RuleBase, weights: Weights, minmax: bool, device: torch.device, left_out: Set[int]
    ) -> None:
        self._base = base
        self._left_out = left_out
        self._rules_left_out = {rule for fact in left_out for rule in base.supports.get(fact, ())}
        self._weights = weights
        self._minmax = minmax
        self._device = device
        self._weak_edges = set(weights.edges)
        self._layers: list[Layer] = []
        self._next_weight = 0
        self._next_strength = 0
        fact_count = len(base.facts)

        # The layout of the value table.
        self._false_row = fact_count
        negated_facts = sorted({fact for premises in base.premises for fact, negated in premises if negated})
        self._negation_rows = {fact: row for row, fact in enumerate(negated_facts, start=self._false_row + 1)}
        self._first_scratch_row = self._false_row + 1 + len(negated_facts)
        self._next_scratch_row = self._first_scratch_row
        self._value_row_count = self._first_scratch_row

        # The layout of the gradient table.
        self._rule_rows = slice(fact_count, fact_count + len(weights.rules) - len(self._rules_left_out))
        self._gradient_row_count = self._rule_rows.stop

        # The readers of each row of the value table. The lists grow as later gates are added, and `_output_readers`
        # refers to the same lists, so a gate's readers are known only once the whole circuit is.
        self._row_readers = defaultdict(list, {fact: [fact] for fact in range(fact_count)})
        self._output_readers: dict[Gate, list[list[int]]] = {}

    def build(self) -> Circuit:
        base = self._base
        # A fact that no rule concludes has its value from the start, so it can be negated at once.
        self._add_negation_layer([fact for fact in self._negation_rows if not base.supports.get(fact)])
        for stratum in base.strata:
            for part in _split_stratum(base, stratum, self._left_out):
                self._add_rule_layer(part)
                self._add_negation_layer([fact for fact in part.facts if fact in self._negation_rows])
        for gate, readers in self._output_readers.items():
            gate.readers = Bags(readers, self._device)
        input_facts = [fact for fact in range(len(base.facts)) if fact not in base.supports]
        return Circuit(
            layers=self._layers,
            value_row_count=self._value_row_count,
            gradient_row_count=self._gradient_row_count,
            rule_rows=self._rule_rows,
            input_facts=index_tensor(input_facts, self._device),
            input_readers=Bags([self._row_readers[fact] for fact in input_facts], self._device),
            parameters=self._parameters() if self._rules_left_out else None,
        )

    def _parameters(self) -> tuple[Tensor, Tensor]:
        weights = [place for place, rule in enumerate(self._weights.rules) if rule not in self._rules_left_out]
        strengths = [place for place, edge in enumerate(self._weights.edges) if edge.rule not in self._rules_left_out]
        return index_tensor(weights, self._device), index_tensor(strengths, self._device)

    def _add_negation_layer(self, facts: list[int]) -> None:
        if not facts:
            return
        self._layers.append(Layer([], cyclic=False))
        self._add_gate(Negation, [_single_items([fact]) for fact in facts], [self._negation_rows[f] for f in facts])

    def _add_rule_layer(self, stratum: Stratum) -> None:
        """Add the gates that derive the stratum's facts. The first two steps rewrite the bodies for the next."""
        self._layers.append(Layer([], stratum.cyclic))
        self._next_scratch_row = self._first_scratch_row
        bodies = {rule: self._premise_rows(rule) for fact in stratum.facts for rule in self._base.supports[fact]}
        self._add_weakening_gate(bodies)
        self._add_body_gates(bodies)
        self._add_conclusion_gate(stratum, bodies)

    def _premise_rows(self, rule: int) -> list[int]:
        return [self._negation_rows[fact] if negated else fact for fact, negated in self._base.premises[rule]]

    def _add_weakening_gate(self, bodies: _Bodies) -> None:
        """Weaken each premise that has a strength, and point its rule's body at the weakened value."""
        edges = [
            (rule, premise)
            for rule, body in bodies.items()
            for premise in range(len(body))
            if (rule, premise) in self._weak_edges
        ]
        if not edges:
            return
        rows = self._take_scratch_rows(len(edges))
        gate = self._add_gate(Weakening, [_single_items([bodies[rule][premise]]) for rule, premise in edges], rows)
        gate.parameters = slice(self._next_strength, self._next_strength + len(edges))
        self._next_strength += len(edges)
        for (rule, premise), row in zip(edges, rows, strict=True):
            bodies[rule][premise] = row

    def _add_body_gates(self, bodies: _Bodies) -> None:
        """Evaluate each body that is not a plain product, and replace it by the one row that has the result."""
        for kind, rules in self._rules_by_kind_of_body(bodies).items():
            premise_rows = [bodies[rule] for rule in rules]
            connective: Connective
            if kind == "all":
                connective = connectives.minimum
            elif kind == "any":
                connective = connectives.maximum if self._minmax else connectives.noisy_or
            else:
                connective = self._m_of_n_connective(rules)
                size = max(map(len, premise_rows))
                premise_rows = [body + [self._false_row] * (size - len(body)) for body in premise_rows]
            rows = self._take_scratch_rows(len(rules))
            self._add_gate(Gate, [_single_items(body) for body in premise_rows], rows, connective)
            for rule, row in zip(rules, rows, strict=True):
                bodies[rule] = [row]

    def _rules_by_kind_of_body(self, bodies: _Bodies) -> dict[Literal["any", "all"] | int, list[int]]:
        """Group the rules that can share a gate. Those whose body is a plain product need none, and are left out.

        The bodies in an m-of-n gate are padded to one size. They are grouped by the number of bits in their size, so
        that padding less than doubles any of them.
        """
        kinds: dict[Literal["any", "all"] | int, list[int]] = defaultdict(list)
        for rule, body in bodies.items():
            if len(body) == 1:
                continue
            needed = self._base.rules[rule].needed
            if needed == 1:
                kinds["any"].append(rule)
            elif needed < len(body):
                kinds[len(body).bit_length()].append(rule)
            elif self._minmax:
                kinds["all"].append(rule)
        return kinds

    def _m_of_n_connective(self, rules: list[int]) -> Connective:
        counts = [self._base.rules[rule].needed for rule in rules]
        needed = index_tensor(counts, self._device)
        if self._minmax:
            return functools.partial(connectives.kth_largest, needed=needed)
        return functools.partial(connectives.at_least, needed=needed, most_needed=max(counts))

    def _add_conclusion_gate(self, stratum: Stratum, bodies: _Bodies) -> None:
        groups = [[bodies[rule] for rule in self._base.supports[fact]] for fact in stratum.facts]
        connective: Connective | None
        if len(bodies) == len(groups):  # each fact has one rule, so there is nothing to combine
            connective = None
        elif self._minmax or stratum.cyclic:  # in a cycle, a noisy-OR would count a fact as new evidence for itself
            connective = connectives.maximum
        else:
            connective = connectives.noisy_or
        gate = self._add_gate(Conclusion, groups, stratum.facts, connective)
        gate.rules = index_tensor(list(bodies), self._device)
        if any(self._weights.is_weighted(rule) for rule in bodies):
            gate.parameters = slice(self._next_weight, self._next_weight + len(bodies))
        self._next_weight += len(bodies)

    def _take_scratch_rows(self, count: int) -> range:
        rows = range(self._next_scratch_row, self._next_scratch_row + count)
        self._next_scratch_row = rows.stop
        self._value_row_count = max(self._value_row_count, rows.stop)
        for row in rows:
            self._row_readers[row] = []  # a new list: an earlier layer's gate keeps the old one
        return rows

    def _add_gate(
        self,
        gate_type: type[Gate],
        groups: Sequence[Sequence[_Item]],
        output_rows: Sequence[int],
        connective: Connective | None = None,
    ) -> Gate:
        """Append a gate to the last layer. ``groups`` has the items of each of the ``output_rows``."""
        layer = self._layers[-1]
        items = list(itertools.chain.from_iterable(groups))
        boundaries = itertools.accumulate(map(len, groups), initial=0)
        item_numbers = [range(start, stop) for start, stop in itertools.pairwise(boundaries)]
        gate = gate_type(
            items=Bags(items, self._device),
            groups=Bags(item_numbers, self._device),
            output_rows=index_tensor(output_rows, self._device),
            connective=connective,
            cyclic=layer.cyclic,
        )
        layer.gates.append(gate)

        if gate_type is Conclusion:  # its items are rules, whose rows are set aside in the order of their weights
            first_row = self._rule_rows.start + self._next_weight
        else:
            first_row = self._gradient_row_count
            self._gradient_row_count += len(items)
        gate.gradient_rows = slice(first_row, first_row + len(items))
        for gradient_row, item in enumerate(items, start=first_row):
            for row in item:
                self._row_readers[row].append(gradient_row)
        self._output_readers[gate] = [self._row_readers[row] for row in output_rows]
        return gate


def _single_items(rows: Sequence[int]) -> list[_Item]:
    """Make a group in which each of the rows is an item by itself."""
    return [[row] for row in rows]


def _split_stratum(base: RuleBase, stratum: Stratum, left_out: Set[int]) -> Iterator[Stratum]:
    """Split a large stratum into parts whose values stay in a processor's cache. A cyclic one has to stay whole.

    Facts with no rule are left out too, because their rows are false already.
    """
    parts = defaultdict(list)
    rules_so_far = 0
    for fact in stratum.facts:
        if base.supports[fact] and fact not in left_out:
            parts[0 if stratum.cyclic else rules_so_far // _RULES_PER_LAYER].append(fact)
            rules_so_far += len(base.supports[fact])
    for facts in parts.values():
        yield Stratum(facts, stratum.cyclic)

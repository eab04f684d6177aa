"""Builds evidence chains from the same numbers that gave the answers.

A chain is flat: each fact has one entry, and a rule's premises name further entries. So its size is linear in the
rule base, however deep that is and however many proofs share a fact.

Chains are plain dicts, made case by case in Python, and cost far more than the inference. So the arithmetic is done
for the whole batch in NumPy, and an entry is made only once for all cases that agree on what it shows.
"""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor

from nsai.io.cells import MISSING
from nsai.rules.engine.inference import Inference, reported_confidence
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.language.schema import Rule
from nsai.rules.tables.binding import Binding

Evidence = dict[str, dict[str, Any]]
"""One case's chain, which maps the id of each fact to its entry."""

_Entry = tuple[dict[str, Any], list[int]]  # a fact's entry, and the positions of the facts that it names
_Getter = Callable[[Any], Any]

HOLDS = 0.5  # the confidence from which a fact counts as true
_FAINT = 0.01
_DIGITS = 6
_CACHED_ENTRIES_PER_FACT = 32
_VALUES_PER_BATCH = 200_000


def cases_at_once(rules: RuleBase, most: int) -> int:
    """Choose a batch size, up to ``most``, at which the batch's chains fit into some tens of megabytes."""
    values_per_case = len(rules.facts) + len(rules.rules) + 1
    return min(max(_VALUES_PER_BATCH // values_per_case, 16), most)


def rounded(values: Tensor) -> list[list[float | None]]:
    """Convert ``[batch, n]`` values into nested lists for JSON, with six decimals and ``None`` for NaN."""
    return _to_lists(_rounded_array(values))


class Remarks(TypedDict):
    """How far to trust the confidences of one case."""

    exact: bool  # whether they are exact probabilities
    standard_errors: NotRequired[dict[str, float]]  # of the facts that were sampled
    violated: NotRequired[list[str]]  # the constraints and exclusive groups that the case's inputs contradict
    converged: NotRequired[bool]  # present, and false, only if a cycle had not settled


def remarks(inference: Inference, rules: RuleBase) -> Iterator[Remarks]:
    """Yield the remarks on each case of a batch."""
    errors = None if inference.standard_errors is None else _rounded_array(inference.standard_errors)
    approximate, unsettled, violated = inference.approximate, inference.unsettled, inference.violated
    for row in range(len(inference.log_lower)):
        found: Remarks = {"exact": row not in approximate and row not in unsettled}
        if errors is not None and row in approximate:
            found["standard_errors"] = {rules.facts[n].id: errors[row, n].item() for n in np.flatnonzero(errors[row])}
        if row in violated:
            found["violated"] = violated[row]
        if row in unsettled:
            found["converged"] = False
        yield found


class _Case(NamedTuple):
    """The rounded numbers of one case. Where nothing is unknown, ``upper`` is the very same list as ``lower``."""

    cells: dict[str, str]
    confidences: list[float | None]  # [facts]
    lower: list[float]  # [facts]
    upper: list[float]
    rule_lower: list[float]  # [rules]
    rule_upper: list[float]
    premise_values: list[float | None]  # this and the next two come from `_Premises.judge`
    weakest_first: list[str]
    blamed_counts: list[int]


class _RuleTemplate(NamedTuple):
    """The parts of a rule's entry that are the same for every case."""

    header: dict[str, Any]
    premise_texts: list[str]
    premise_facts: list[int]
    start: int  # its premises are start:stop of the flat list in `_Premises`
    stop: int


class _EntryCache(NamedTuple):
    """The entries made so far for one fact, and getters for the values that such an entry depends on."""

    get_facts: _Getter  # picks the fact and its premises from a list over all facts
    get_rules: _Getter  # picks its rules from a list over all rules
    get_cells: _Getter  # picks its cells from a case's
    entries: dict[Any, _Entry]


class _Premises:
    """The premises of all rules as one flat list, rule after rule, so that a whole batch is judged at once."""

    def __init__(self, base: RuleBase) -> None:
        sizes = np.array([len(literals) for literals in base.premises], dtype=np.int64)
        literals = np.array(list(itertools.chain.from_iterable(base.premises)), dtype=np.int64).reshape(-1, 2)
        self._facts = literals[:, 0]
        self._negated = literals[:, 1] == 1
        self._texts = np.array([text for rule in base.rules for text in rule.premises], dtype=object)
        self._rule_numbers = np.arange(len(sizes)).repeat(sizes)
        self.strengths = np.array([strength for rule in base.rules for strength in rule.premise_strengths])
        self.starts = sizes.cumsum() - sizes

    def judge(self, lower: np.ndarray, upper: np.ndarray) -> tuple[list[Any], list[Any], list[Any]]:
        """Rank each rule's premises by their cost, ``strength·(1 − value)``. An unknown one is judged at its best.

        Args:
            lower: ``[batch, facts]`` lower bounds.
            upper: The upper bounds, or the same array if nothing is unknown.

        Returns:
            Three nested lists. The first has the ``[batch, premises]`` values. The second has the premises' texts,
            with each rule's sorted by falling cost. The third is ``[batch, rules]``, and says how many of those are to
            blame if the rule fails: all that cost more than half, or else the first if it costs anything.
        """
        best = self._values(upper, lower)
        if lower is upper:
            values = best
        else:
            worst = self._values(lower, upper)
            values = reported_confidence(torch.from_numpy(worst), torch.from_numpy(best)).numpy()
        costs = self.strengths * (1 - best)
        # A cost is at most 1, so this key sorts by rule first and by falling cost within each rule.
        weakest_first = self._texts[np.argsort(2 * self._rule_numbers - costs, kind="stable")]
        false_count = np.add.reduceat(costs > HOLDS, self.starts, axis=1)
        any_cost = np.add.reduceat(costs > 0, self.starts, axis=1) > 0
        return _to_lists(values), weakest_first.tolist(), np.maximum(false_count, any_cost).tolist()

    def _values(self, for_plain: np.ndarray, for_negated: np.ndarray) -> np.ndarray:
        values = for_plain[:, self._facts]
        values[:, self._negated] = (1 - for_negated[:, self._facts[self._negated]]).round(_DIGITS)
        return values


class Explainer:
    """Writes each case's evidence chain in the rule file's own names.

    Args:
        binding: Says where the observed facts came from.
        applied: The rules with the weights and strengths that the engine used.
        constrained: Whether the engine conditioned on the rules' constraints. If so, every chain has their facts.
    """

    def __init__(self, binding: Binding, applied: RuleBase, constrained: bool = False) -> None:
        self._binding = binding
        self._base = applied
        self._ids = [fact.id for fact in applied.facts]
        self._premises = _Premises(applied)
        self._constraints: dict[int, list[str]] = defaultdict(list)  # the ids of those that name each fact
        for prohibition in applied.prohibitions if constrained else ():
            for position in dict.fromkeys(prohibition.facts):
                self._constraints[position].append(prohibition.id)
        self._fact_headers = [
            _without_none(
                name=fact.name,
                source=source,
                when=fact.when if source == "when" else None,
                constraints=self._constraints.get(position),
            )
            for position, (fact, source) in enumerate(zip(applied.facts, binding.sources, strict=True))
        ]
        starts = self._premises.starts.tolist()
        self._rule_templates = [
            _rule_template(rule, literals, start)
            for rule, literals, start in zip(applied.rules, applied.premises, starts, strict=True)
        ]
        self._caches = [
            _EntryCache(
                get_facts=_getter([fact, *applied.needs(fact)]),
                get_rules=_getter(applied.supports.get(fact, [])),
                get_cells=_getter(binding.cells.get(fact, [])),
                entries={},
            )
            for fact in range(len(applied.facts))
        ]

    def explain(
        self, inference: Inference, cells: Mapping[str, Sequence[str]], roots: Sequence[int]
    ) -> Iterator[Evidence]:
        """Explain each case of a batch.

        Args:
            inference: The engine's output.
            cells: For each of the binding's input columns, its text in each case.
            roots: The positions of the facts to explain.

        Yields:
            For each case, the entries of ``roots`` and of all that they rest on. Cases may share an entry, so copy
            one before changing it.
        """
        roots = list(dict.fromkeys([*roots, *self._constraints]))
        lower_firing, upper_firing = inference.firing
        lower_array = _rounded_array(inference.log_lower.exp())
        lower = _to_lists(lower_array)
        rule_lower = rounded(lower_firing)
        if inference.bounded:
            upper_array = _rounded_array(inference.log_upper.exp())
            upper = _to_lists(upper_array)
            rule_upper = rounded(upper_firing)
        else:
            upper_array, upper, rule_upper = lower_array, lower, rule_lower
        judged = self._premises.judge(lower_array, upper_array)
        rows = zip(rounded(inference.confidences), lower, upper, rule_lower, rule_upper, *judged, strict=True)
        for row, numbers in enumerate(rows):
            case_cells = {name: column[row] for name, column in cells.items()}
            yield self._chain(roots, _Case(case_cells, *numbers))

    def _chain(self, roots: Sequence[int], case: _Case) -> Evidence:
        """Collect the entries by breadth-first search. In a table of yes and no, most come from the cache."""
        cells, confidences, lower, upper, rule_lower, rule_upper, *_ = case
        evidence: Evidence = {}
        queue = list(roots)
        queued = set(roots)
        for fact in queue:  # it grows during the loop
            get_facts, get_rules, get_cells, cached = self._caches[fact]
            upper_key = None if upper is lower else (get_facts(upper), get_rules(rule_upper))
            key = confidences[fact], get_facts(lower), get_rules(rule_lower), get_cells(cells), upper_key
            found = cached.get(key)
            if found is None:
                found = self._entry(fact, case)
                if len(cached) < _CACHED_ENTRIES_PER_FACT:
                    cached[key] = found
            entry, premises = found
            if lower[fact] != upper[fact]:  # the empty cells may be far down the chain, so the key does not cover them
                entry = entry | {"between": [lower[fact], upper[fact]], "empty_cells": self._empty_cells(fact, case)}
            evidence[self._ids[fact]] = entry
            for premise in premises:
                if premise not in queued:
                    queued.add(premise)
                    queue.append(premise)
        return evidence

    def _entry(self, fact: int, case: _Case) -> _Entry:
        """Make a fact's entry. One that holds lists the rules that fired; one that fails lists all, and why."""
        cells, confidences, lower, _, rule_lower, rule_upper, premise_values, weakest_first, blamed_counts = case
        entry = {"confidence": confidences[fact], **self._fact_headers[fact]}
        named_facts: list[int] = []
        if fact in self._binding.cells:
            entry["cells"] = {name: cells[name] for name in self._binding.cells[fact]}
        elif fact in self._base.supports:
            holds = lower[fact] >= HOLDS
            supports = self._base.supports[fact]
            rules = []
            for number in _rules_that_fired(supports, rule_upper) if holds else supports:
                header, texts, facts, start, stop = self._rule_templates[number]
                rule = header.copy()
                rule["value"] = rule_lower[number] if rule_lower[number] == rule_upper[number] else None
                rule["premises"] = dict(zip(texts, premise_values[start:stop]))  # noqa: B905 - `strict` doubles its cost
                if not holds and rule_upper[number] < HOLDS * header["weight"] and blamed_counts[number]:
                    rule["stopped_by"] = weakest_first[start : start + blamed_counts[number]]
                rules.append(rule)
                named_facts += facts
            entry["rules"] = rules
        return entry, named_facts

    @functools.cached_property
    def _facts_that_count(self) -> list[list[int]]:
        """For each rule, the facts of its premises, without those of strength 0."""
        strengths = self._premises.strengths
        return [
            list(itertools.compress(rule.premise_facts, strengths[rule.start : rule.stop]))
            for rule in self._rule_templates
        ]

    def _empty_cells(self, fact: int, case: _Case) -> list[str]:
        """Follow every path from the fact along which the bounds differ, and list the empty cells at the ends."""
        cells, _, lower, upper, rule_lower, rule_upper, *_ = case
        # Through a constraint, a cell can also move facts that are not derived from it.
        queue = [fact, *(other for other in self._constraints if lower[other] != upper[other])]
        queued = set(queue)
        for current in queue:  # it grows during the loop
            rules = (rule for rule in self._base.supports.get(current, ()) if rule_lower[rule] != rule_upper[rule])
            unknown = {need for rule in rules for need in self._facts_that_count[rule] if lower[need] != upper[need]}
            queue += sorted(unknown - queued)
            queued |= unknown
        names = (name for current in queue for name in self._binding.cells.get(current, ()))
        return [name for name in dict.fromkeys(names) if cells[name].casefold() in MISSING]


def _rule_template(rule: Rule, literals: list[tuple[int, bool]], start: int) -> _RuleTemplate:
    header = _without_none(
        rule=rule.id,
        name=rule.name,
        weight=rule.weight,
        strengths=rule.strengths,
        at_least=rule.at_least,
        hard=rule.hard or None,
    )
    return _RuleTemplate(header, rule.premises, [fact for fact, _ in literals], start, start + len(literals))


def _rules_that_fired(rules: Sequence[int], values: Sequence[float]) -> list[int]:
    """Leave out the faint rules, unless together they are more than faint."""
    faint_total = sum([values[rule] for rule in rules if values[rule] < _FAINT])
    threshold = _FAINT if faint_total < _FAINT else 10**-_DIGITS
    return [rule for rule in rules if values[rule] >= threshold]


def _rounded_array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy().round(_DIGITS)


def _to_lists(array: np.ndarray) -> list[Any]:
    unknown = np.isnan(array)
    return (np.where(unknown, None, array) if unknown.any() else array).tolist()  # type: ignore[call-overload]


def _getter(keys: Sequence[Any]) -> _Getter:
    """Make an ``operator.itemgetter``, which by itself does not accept an empty list of keys."""
    return operator.itemgetter(*keys) if keys else lambda _: None


def _without_none(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}

"""Evidence chains, read off the same numbers as the answers.

A chain is flat: each fact has one entry, and a rule's premises name further entries. So its size is linear in the
rule base, however deep that is and however many proofs share a fact.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsai.io.cells import MISSING
from nsai.rules.engine.inference import Inference, within
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.tables.binding import Binding

Evidence = dict[str, dict[str, Any]]
_Entry = tuple[dict[str, Any], list[int]]  # with the facts that it names

HOLDS = 0.5
_FAINT = 0.01
_DIGITS = 6
_KEPT_ENTRIES = 32  # of each fact
_VALUES_AT_ONCE = 200_000


def cases_at_once(rules: RuleBase, most: int) -> int:
    """So many chains fit into some tens of megabytes."""
    return min(max(_VALUES_AT_ONCE // (len(rules.facts) + len(rules.rules) + 1), 16), most)


def rounded(values: Tensor) -> list[list[float | None]]:
    """``[batch, n]`` for JSON, with ``None`` for NaN."""
    return _listed(_array(values))


class _Case(NamedTuple):
    cells: dict[str, str]
    confidences: list[Any]  # of each fact, and then its bounds
    lower: list[Any]
    upper: list[Any]
    least: list[Any]  # the bounds on each rule
    most: list[Any]
    premises: list[Any]  # the next three are `_Premises.judged`
    weakest: list[str]
    blamed: list[int]


class _Premises:
    """Every rule's premises in one row, so that a whole batch is judged at once."""

    def __init__(self, base: RuleBase) -> None:
        sizes = np.array([len(literals) for literals in base.premises], dtype=np.int64)
        literals = np.array(list(itertools.chain.from_iterable(base.premises)), dtype=np.int64).reshape(-1, 2)
        self._facts, self._negated = literals[:, 0], literals[:, 1] == 1
        self._texts = np.array([text for rule in base.rules for text in rule.premises], dtype=object)
        self.strengths = np.array([s for rule in base.rules for s in rule.strengths or [1] * len(rule.premises)])
        self._owners, self.starts = np.arange(len(sizes)).repeat(sizes), sizes.cumsum() - sizes

    def judged(self, lower: np.ndarray, upper: np.ndarray) -> tuple[list[Any], ...]:
        """From the facts' bounds, for each case: the premises' values, their texts with each rule's weakest first,
        and how many of those would be to blame if the rule failed. An unknown one is judged at its best."""
        values = best = self._literals(upper, lower)
        if lower is not upper:
            values = within(torch.from_numpy(self._literals(lower, upper)), torch.from_numpy(best)).numpy()
        costs = self.strengths * (1 - best)
        weakest = self._texts[np.argsort(2 * self._owners - costs, kind="stable")]
        false, flawed = (np.add.reduceat(marks, self.starts, axis=1) for marks in (costs > HOLDS, costs > 0))
        return _listed(values), weakest.tolist(), np.maximum(false, flawed > 0).tolist()

    def _literals(self, plain: np.ndarray, to_negate: np.ndarray) -> np.ndarray:
        values = plain[:, self._facts]
        values[:, self._negated] = (1 - to_negate[:, self._facts[self._negated]]).round(_DIGITS)
        return values


class Explainer:
    """Writes each case's chain in the rule file's own names.

    Args:
        binding: Says where the observed facts came from.
        applied: The rules with the weights and strengths that the engine used.
    """

    def __init__(self, binding: Binding, applied: RuleBase) -> None:
        self._binding, self._base = binding, applied
        self._ids = [fact.id for fact in applied.facts]
        self._fact_heads = [
            _present(name=fact.name, source=source, when=fact.when if source == "when" else None)
            for fact, source in zip(applied.facts, binding.sources, strict=True)
        ]
        heads = [
            _present(
                rule=rule.id,
                name=rule.name,
                weight=rule.weight,
                strengths=rule.strengths,
                at_least=rule.at_least,
                hard=rule.hard or None,
            )
            for rule in applied.rules
        ]
        self._premises = _Premises(applied)
        self._rules = [
            (head, rule.premises, start, start + len(literals), [fact for fact, _ in literals])
            for head, rule, literals, start in zip(
                heads, applied.rules, applied.premises, self._premises.starts.tolist(), strict=True
            )
        ]
        self._shown = [
            (
                _picking([fact, *applied.needs(fact)]),
                _picking(applied.supports.get(fact, [])),
                _picking(binding.cells.get(fact, [])),
                dict[Any, _Entry](),
            )
            for fact in range(len(applied.facts))
        ]

    def explain(
        self, inference: Inference, cells: Mapping[str, Sequence[str]], roots: Sequence[int]
    ) -> Iterator[Evidence]:
        """For each case, the entries of ``roots`` and of all that their chains rest on. Cases may share an entry.

        Args:
            inference: The engine's output.
            cells: The text of each of the binding's input columns.
            roots: Fact positions.
        """
        floor, (least, most) = _array(inference.log_lower.exp()), inference.firing
        ceiling = _array(inference.log_upper.exp()) if inference.bounded else floor
        lower, lowest = _listed(floor), rounded(least)
        upper, highest = (_listed(ceiling), rounded(most)) if inference.bounded else (lower, lowest)
        tables = rounded(inference.confidences), lower, upper, lowest, highest, *self._premises.judged(floor, ceiling)
        for row, numbers in enumerate(zip(*tables, strict=True)):
            yield self._chain(roots, _Case({name: column[row] for name, column in cells.items()}, *numbers))

    def _chain(self, roots: Sequence[int], case: _Case) -> Evidence:
        """Cases that agree on all that an entry shows share it, which in a table of yes and no is most of them."""
        cells, confidences, lower, upper, least, most, *_ = case
        evidence: Evidence = {}
        pending, listed = list(roots), set(roots)
        for fact in pending:  # grows as it goes
            of_facts, of_rules, of_cells, known = self._shown[fact]
            from_above = upper is lower or (of_facts(upper), of_rules(most))
            shown = confidences[fact], of_facts(lower), of_rules(least), of_cells(cells), from_above
            if (found := known.get(shown)) is None:
                found = self._entry(fact, case)
                if len(known) < _KEPT_ENTRIES:
                    known[shown] = found
            entry, premises = found
            if lower[fact] != upper[fact]:
                entry = entry | {"between": [lower[fact], upper[fact]], "empty_cells": self._empty_cells(fact, case)}
            evidence[self._ids[fact]] = entry
            for premise in premises:
                if premise not in listed:
                    listed.add(premise)
                    pending.append(premise)
        return evidence

    def _entry(self, fact: int, case: _Case) -> _Entry:
        cells, confidences, lower, _, least, most, values, weakest, blamed = case
        entry = {"confidence": confidences[fact], **self._fact_heads[fact]}
        named: list[int] = []
        if fact in self._binding.cells:
            entry["cells"] = {name: cells[name] for name in self._binding.cells[fact]}
        elif fact in self._base.supports:
            holds = lower[fact] >= HOLDS
            rules = entry["rules"] = []
            for number in _fired(self._base.supports[fact], most) if holds else self._base.supports[fact]:
                head, texts, start, end, facts = self._rules[number]
                rule = head.copy()
                rule["value"] = least[number] if least[number] == most[number] else None
                rule["premises"] = dict(zip(texts, values[start:end]))  # noqa: B905 - `strict` doubles its cost
                if not holds and most[number] < HOLDS * head["weight"] and blamed[number]:
                    rule["stopped_by"] = weakest[start : start + blamed[number]]
                rules.append(rule)
                named += facts
        return entry, named

    @functools.cached_property
    def _counted(self) -> list[list[int]]:
        """Each rule's facts, but for those of strength 0."""
        strengths = self._premises.strengths
        return [list(itertools.compress(facts, strengths[start:end])) for *_, start, end, facts in self._rules]

    def _empty_cells(self, fact: int, case: _Case) -> list[str]:
        """The columns at the end of every path along which the bounds differ."""
        cells, _, lower, upper, least, most, *_ = case
        pending, seen = [fact], {fact}
        for current in pending:
            open_rules = (rule for rule in self._base.supports.get(current, ()) if least[rule] != most[rule])
            unsure = {p for rule in open_rules for p in self._counted[rule] if lower[p] != upper[p]} - seen
            pending += sorted(unsure)
            seen |= unsure
        names = (name for current in pending for name in self._binding.cells.get(current, ()))
        return [name for name in dict.fromkeys(names) if cells[name].casefold() in MISSING]


def _fired(rules: Sequence[int], values: Sequence[float]) -> list[int]:
    """Faint rules are left out, unless together they matter."""
    faint = sum([values[rule] for rule in rules if values[rule] < _FAINT])
    least = _FAINT if faint < _FAINT else 10**-_DIGITS
    return [rule for rule in rules if values[rule] >= least]


def _array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy().round(_DIGITS)


def _listed(array: np.ndarray) -> list[Any]:
    unknown = np.isnan(array)
    return (np.where(unknown, None, array) if unknown.any() else array).tolist()  # type: ignore[call-overload]


def _picking(keys: Sequence[Any]) -> Callable[[Any], Any]:
    return operator.itemgetter(*keys) if keys else lambda _: None


def _present(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}

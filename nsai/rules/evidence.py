"""Evidence chains, read off the same numbers as the answers.

A chain is flat: each fact has one entry, and a rule's premises name further entries. So its size is linear in the
rule base, however deep that is and however many proofs share a fact.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from nsai.io.cells import MISSING
from nsai.rules.binding import Binding
from nsai.rules.inference import Inference
from nsai.rules.rulebase import RuleBase

Evidence = dict[str, dict[str, Any]]
_Entry = tuple[dict[str, Any], list[int]]  # with the facts that it names

HOLDS = 0.5
_FIRED = 0.01
_DIGITS = 6
_KEPT_ENTRIES = 32  # of each fact
_VALUES_AT_ONCE = 200_000


def cases_at_once(rules: RuleBase, most: int) -> int:
    """So many chains fit into some tens of megabytes."""
    return min(max(_VALUES_AT_ONCE // (len(rules.facts) + len(rules.rules) + 1), 16), most)


def rounded(values: Tensor) -> list[list[float | None]]:
    """``[batch, n]`` for JSON, with ``None`` for NaN."""
    array = values.detach().cpu().double().numpy().round(_DIGITS)
    unknown = np.isnan(array)
    return (np.where(unknown, None, array) if unknown.any() else array).tolist()  # type: ignore[call-overload]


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
        self._rule_heads = [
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
        lower, upper = inference.log_lower.exp(), inference.log_upper.exp()
        tables = [rounded(values) for values in (inference.confidences, lower, inference.firing[0])]
        tables += [rounded(values) for values in (upper, inference.firing[1])] if inference.bounded else tables[1:]
        for row, (confidences, low, least, high, most) in enumerate(zip(*tables, strict=True)):
            own = {name: column[row] for name, column in cells.items()}
            yield self._chain(roots, own, confidences, low, high, least, most)

    def _chain(self, roots: Sequence[int], cells: dict[str, str], *numbers: list[Any]) -> Evidence:
        """Cases that agree on all that an entry shows share it, which in a table of yes and no is most of them."""
        confidences, lower, upper, least, most = numbers
        evidence: Evidence = {}
        pending, listed = list(roots), set(roots)
        for fact in pending:  # grows as it goes
            of_facts, of_rules, of_cells, known = self._shown[fact]
            shown = of_facts(confidences), lower[fact], of_rules(least), of_rules(most), of_cells(cells)
            if (found := known.get(shown)) is None:
                found = self._entry(fact, cells, *numbers)
                if len(known) < _KEPT_ENTRIES:
                    known[shown] = found
            entry, premises = found
            if lower[fact] != upper[fact]:
                empty = self._empty_cells(fact, cells, *numbers[1:])
                entry = entry | {"between": [lower[fact], upper[fact]], "empty_cells": empty}
            evidence[self._ids[fact]] = entry
            for premise in premises:
                if premise not in listed:
                    listed.add(premise)
                    pending.append(premise)
        return evidence

    def _entry(self, fact: int, cells: dict[str, str], *numbers: list[Any]) -> _Entry:
        confidences, lower, _, least, most = numbers
        base, rules = self._base, []
        entry = {"confidence": confidences[fact], **self._fact_heads[fact]}
        if fact in self._binding.cells:
            entry["cells"] = {name: cells[name] for name in self._binding.cells[fact]}
        elif fact in base.supports:
            holds = lower[fact] >= HOLDS
            rules = [rule for rule in base.supports[fact] if not holds or most[rule] >= _FIRED]
            entry["rules"] = [self._rule_entry(rule, least[rule], most[rule], holds, confidences) for rule in rules]
        return entry, [premise for rule in rules for premise, _ in base.premises[rule]]

    def _rule_entry(
        self, number: int, least: float, most: float, holds: bool, confidences: list[Any]
    ) -> dict[str, Any]:
        head, texts, literals = self._rule_heads[number], self._base.rules[number].premises, self._base.premises[number]
        premises = {
            text: round(1 - p, _DIGITS) if (p := confidences[fact]) is not None and negated else p
            for text, (fact, negated) in zip(texts, literals, strict=True)
        }
        entry = {**head, "value": least if least == most else None, "premises": premises}
        if not holds and most < HOLDS * head["weight"]:
            pairs = zip(texts, head.get("strengths") or itertools.repeat(1), strict=False)
            costs = {text: strength * (1 - p) for text, strength in pairs if (p := premises[text]) is not None}
            worst = sorted(costs, key=costs.__getitem__, reverse=True)
            entry["stopped_by"] = [text for text in worst if costs[text] > HOLDS] or worst[:1]
        return entry

    def _empty_cells(self, fact: int, cells: dict[str, str], *bounds: list[Any]) -> list[str]:
        """The columns at the end of every path along which the bounds differ."""
        lower, upper, least, most = bounds
        pending, seen = [fact], {fact}
        for current in pending:
            open_rules = (rule for rule in self._base.supports.get(current, ()) if least[rule] != most[rule])
            unsure = {p for rule in open_rules for p, _ in self._base.premises[rule] if lower[p] != upper[p]} - seen
            pending += sorted(unsure)
            seen |= unsure
        names = (name for current in pending for name in self._binding.cells.get(current, ()))
        return [name for name in dict.fromkeys(names) if cells[name].casefold() in MISSING]


def _picking(keys: Sequence[Any]) -> Callable[[Any], Any]:
    return operator.itemgetter(*keys) if keys else lambda _: None


def _present(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}

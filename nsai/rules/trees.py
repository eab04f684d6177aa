"""Prints evidence chains and rule bases as trees of plain text."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nsai.io.outline import outline
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.language.schema import Premise


def evidence_tree(evidence: Mapping[str, Mapping[str, Any]], lines: int | None = None) -> str:
    """Show one case's evidence chain as a tree, with each fact above its rules and each rule above its premises.

    A fact that several rules need is expanded only where it first appears.

    Args:
        evidence: The chain, as ``nsai rules run`` and ``nsai predict`` give it.
        lines: The most lines to return; by default, all.
    """
    expanded: set[str] = set()

    def expand(node: tuple[str, Any] | Mapping[str, Any]) -> tuple[str, Sequence[Any]]:
        # A node is a rule's entry, or a premise's text with its value.
        if not isinstance(node, tuple):
            return _rule_line(node), list(node["premises"].items())
        text, value = node
        fact = Premise.parse(text).fact
        entry = evidence[fact]
        line = f"{_with_name(text, entry.get('name'))} = {_format_value(value)}"
        if fact in expanded and entry.get("rules"):
            return f"{line}  (as above)", []
        expanded.add(fact)
        return "  ".join([line, *_fact_details(entry)]), entry.get("rules", [])

    # This is lazy, so that a fact which an earlier tree has shown does not start another.
    roots = ((fact, entry["confidence"]) for fact, entry in evidence.items() if fact not in expanded)
    all_lines = (line for root in roots for line in outline(root, expand))
    return "\n".join(itertools.islice(all_lines, lines))


def dependency_tree(base: RuleBase) -> str:
    """Show a rule base as trees, from each final conclusion down to the facts that the table or the network gives."""
    expanded: set[str] = set()

    def expand(node: str | int) -> tuple[str, Sequence[Any]]:
        # A node is a rule's position, or a premise's text.
        if isinstance(node, int):
            rule = base.rules[node]
            return _rule_line(rule.model_dump() | {"rule": rule.id}), rule.premises
        position = base.index[Premise.parse(node).fact]
        fact = base.facts[position]
        line = _with_name(node, fact.name)
        if position not in base.supports:
            return (f"{line}  when {fact.when}" if fact.when else line), []
        if fact.id in expanded:
            return f"{line}  (as above)", []
        expanded.add(fact.id)
        return line, base.supports[position]

    roots = (base.facts[fact].id for fact in base.final if base.facts[fact].id not in expanded)
    return "\n".join(line for root in roots for line in outline(root, expand))


def _rule_line(rule: Mapping[str, Any]) -> str:
    title = f"rule {_with_name(rule['rule'], rule.get('name'))}"
    parts = [f"{title} = {_format_value(rule['value'])}" if "value" in rule else title]
    if rule.get("hard"):
        parts.append("hard")
    if rule["weight"] != 1:
        parts.append(f"weight {rule['weight']:.3g}")
    if rule.get("at_least"):
        parts.append(f"at least {rule['at_least']} of")
    if rule.get("stopped_by"):
        parts.append(f"stopped by {', '.join(rule['stopped_by'])}")
    return "  ".join(parts)


def _fact_details(entry: Mapping[str, Any]) -> Iterator[str]:
    if "when" in entry:
        yield f"when {entry['when']}"
    if "cells" in entry:
        cells = (f"{name}: {cell[:80] or 'empty'}" for name, cell in entry["cells"].items())
        yield f"[{', '.join(cells)}]"
    elif entry.get("empty_cells"):
        yield f"hangs on the empty {', '.join(entry['empty_cells'])}"
    if entry["source"] == "perception":
        yield "perceived"
    if "constraints" in entry:
        yield f"bound by {', '.join(entry['constraints'])}"
    if "decision" in entry:
        yield "; ".join(f"{key.replace('_', ' ')} {_format_value(value)}" for key, value in entry["decision"].items())


def _with_name(text: str, name: str | None) -> str:
    return f"{text} ({name})" if name else text


def _format_value(value: float | None) -> str:
    return "undetermined" if value is None else f"{value:.3g}"

"""Evidence chains and rule bases as trees of plain text."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nsai.io.outline import outline
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.language.schema import Premise


def evidence_tree(evidence: Mapping[str, Mapping[str, Any]], lines: int | None = None) -> str:
    """The first ``lines``, or all. A fact that several rules need is unfolded only where it first appears."""
    unfolded: set[str] = set()

    def expand(node: tuple[str, Any] | Mapping[str, Any]) -> tuple[str, Sequence[Any]]:
        if not isinstance(node, tuple):
            return _rule_line(node), list(node["premises"].items())
        text, value = node
        fact = Premise.parse(text).fact
        entry, again = evidence[fact], fact in unfolded
        unfolded.add(fact)
        line = f"{_titled(text, entry)} = {_shown(value)}"
        if again and entry.get("rules"):
            return f"{line}  (as above)", []
        return "  ".join([line, *_details(entry)]), entry.get("rules", [])

    roots = ((fact, entry["confidence"]) for fact, entry in evidence.items() if fact not in unfolded)
    return "\n".join(itertools.islice((line for root in roots for line in outline(root, expand)), lines))


def dependency_tree(base: RuleBase) -> str:
    """From each final conclusion down to the facts that the table or the network gives."""
    unfolded: set[str] = set()

    def expand(node: str | int) -> tuple[str, Sequence[Any]]:
        if isinstance(node, int):
            rule = base.rules[node]
            return _rule_line(rule.model_dump() | {"rule": rule.id}), rule.premises
        fact = base.facts[position := base.index[Premise.parse(node).fact]]
        line, again = _titled(node, {"name": fact.name}), fact.id in unfolded
        unfolded.add(fact.id)
        if position not in base.supports:
            return f"{line}  when {fact.when}" if fact.when else line, []
        return (f"{line}  (as above)", []) if again else (line, base.supports[position])

    roots = (base.facts[fact].id for fact in base.final if base.facts[fact].id not in unfolded)
    return "\n".join(line for root in roots for line in outline(root, expand))


def _rule_line(rule: Mapping[str, Any]) -> str:
    parts = [f"rule {_titled(rule['rule'], rule)}" + (f" = {_shown(rule['value'])}" if "value" in rule else "")]
    parts += ["hard"] * bool(rule.get("hard")) + [f"weight {rule['weight']:.3g}"] * (rule["weight"] != 1)
    parts += [f"at least {rule.get('at_least')} of"] * bool(rule.get("at_least"))
    parts += [f"stopped by {', '.join(rule.get('stopped_by', ()))}"] * bool(rule.get("stopped_by"))
    return "  ".join(parts)


def _details(entry: Mapping[str, Any]) -> Iterator[str]:
    if "when" in entry:
        yield f"when {entry['when']}"
    if "cells" in entry:
        cells = (f"{name}: {cell[:80] or 'empty'}" for name, cell in entry["cells"].items())
        yield f"[{', '.join(cells)}]"
    elif entry.get("empty_cells"):
        yield f"hangs on the empty {', '.join(entry['empty_cells'])}"
    if entry["source"] == "perception":
        yield "perceived"
    if "decision" in entry:
        yield "; ".join(f"{name.replace('_', ' ')} {_shown(value)}" for name, value in entry["decision"].items())


def _titled(text: str, entry: Mapping[str, Any]) -> str:
    return f"{text} ({entry['name']})" if entry.get("name") else text


def _shown(value: float | None) -> str:
    return "undetermined" if value is None else f"{value:.3g}"

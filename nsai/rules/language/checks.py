"""What can be wrong with rules that are each well formed, and what is only worth a note."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nsai.errors import sentence, suggestion
from nsai.io.documents import Place
from nsai.rules.language.conditions import Condition
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.language.schema import Exclusive, Fact, Premise, Rule

_SUGGESTIONS = 50  # each searches all the ids


class Finding(NamedTuple):
    place: Place
    message: str
    is_error: bool = True


def reference_errors(
    facts: Mapping[int, Fact], rules: Mapping[int, Rule], groups: Mapping[int, Exclusive]
) -> Iterator[Finding]:
    """Each mapping is by position in the file."""
    known = {fact.id for fact in facts.values()}
    hints: dict[str, str] = {}

    def unknown(place: Place, name: str) -> Iterator[Finding]:
        if name not in known:
            if name not in hints and len(hints) < _SUGGESTIONS:
                hints[name] = suggestion(name, known)
            yield Finding(place, f"unknown fact {name!r}.{hints.get(name) or ' List it under `facts`.'}")

    sections: dict[str, Mapping[int, Fact | Rule | Exclusive]] = {"facts": facts, "rules": rules, "exclusive": groups}
    for section, entries in sections.items():
        seen = {name.casefold() for name in known} if section == "exclusive" else set()
        for position, entry in entries.items():
            key = entry.id if section == "rules" else entry.id.casefold()  # columns match in any case
            if key in seen:
                yield Finding((section, position, "id"), f"the id {entry.id!r} is already taken. Rename one.")
            seen.add(key)
    for position, fact in facts.items():
        yield from _fact_errors(("facts", position), fact)
    for position, rule in rules.items():
        for number, premise in enumerate(rule.literals):
            yield from unknown(("rules", position, "premises", number), premise.fact)
        if Premise.parse(rule.conclusion).negated:
            yield Finding(
                ("rules", position, "conclusion"), "a conclusion cannot be negated. Negate a premise instead."
            )
        else:
            yield from unknown(("rules", position, "conclusion"), rule.conclusion)
        yield from _rule_errors(("rules", position), rule)
    grouped: set[str] = set()
    for position, group in groups.items():
        for number, name in enumerate(group.facts):
            yield from unknown(("exclusive", position, "facts", number), name)
            if name in grouped:
                yield Finding(("exclusive", position, "facts", number), f"{name!r} is already in a group.")
            grouped.add(name)


def _fact_errors(place: Place, fact: Fact) -> Iterator[Finding]:
    if Premise.parse(fact.id).negated:
        yield Finding((*place, "id"), "an id cannot start with 'not ', which negates a premise.")
    if fact.source == "when" and not fact.when:
        yield Finding((*place, "source"), "`source: when` needs a `when:` condition.")
    if fact.when:
        try:
            Condition(fact.when)
        except ValueError as error:
            yield Finding((*place, "when"), f"in `when`, {sentence(error)}")


def _rule_errors(place: Place, rule: Rule) -> Iterator[Finding]:
    count = len(rule.premises)
    if rule.strengths is not None and len(rule.strengths) != count:
        yield Finding((*place, "strengths"), f"there are {count} premises and {len(rule.strengths)} strengths.")
    if rule.needed > count:
        yield Finding((*place, "at_least"), f"it needs {rule.needed} premises and has {count}, so it can never fire.")
    for premise, times in Counter(rule.literals).items():
        if times > 1:
            yield Finding(
                (*place, "premises"), f"the premise {premise.fact!r} stands twice, so it would count twice.", False
            )


def structure_findings(base: RuleBase) -> Iterator[tuple[str, Finding]]:
    """Each with the id of the fact or rule that it is about, and with a place that names only the section."""
    return itertools.chain(_tangles(base), _idle_parts(base))


def _tangles(base: RuleBase) -> Iterator[tuple[str, Finding]]:
    ids = [fact.id for fact in base.facts]
    for cycle in base.cycles:
        members, shown = set(cycle), ", ".join(ids[fact] for fact in cycle[:8]) + ", ..." * (len(cycle) > 8)
        yield ids[cycle[0]], Finding(("facts",), f"it is in a cycle ({shown}), where rules combine by max.", False)
        for rule in (rule for fact in cycle for rule in base.supports[fact]):
            for fact in (fact for fact, negated in base.premises[rule] if negated and fact in members):
                message = f"'not {ids[fact]}' is inside a cycle ({shown}), so it has no one meaning. Break the cycle."
                yield base.rules[rule].id, Finding(("rules",), message)
    for group in base.exclusive:
        if len({base.index[name] in base.supports for name in group.facts}) > 1:
            message = "some of its facts are derived and some are not. Give a class with no rule `source: derived`."
            yield group.id, Finding(("exclusive",), message)


def _idle_parts(base: RuleBase) -> Iterator[tuple[str, Finding]]:
    firing = _rules_that_can_fire(base)
    for number, rule in enumerate(base.rules):
        if base.index[rule.conclusion] not in base.supports:
            yield rule.id, Finding(("rules",), f"it has no effect: {rule.conclusion!r} has another `source`.", False)
        elif number not in firing:
            yield rule.id, Finding(("rules",), "it can never fire.", False)
    used = {fact for premises in base.premises for fact, _ in premises} | base.supports.keys()
    used |= {base.index[name] for group in base.exclusive for name in group.facts}
    for position, fact in enumerate(base.facts):
        if position not in used:
            yield fact.id, Finding(("facts",), "it is unused: no rule names it.", False)
        if fact.initial and position in base.supports:
            yield fact.id, Finding(("facts",), "its `initial` is ignored: with no rule firing, it is false.", False)
        if fact.when and (source := base.declared_source(fact)) != "when":
            yield fact.id, Finding(("facts",), f"its `when` is ignored, since its source is {source}.", False)


def _rules_that_can_fire(base: RuleBase) -> set[int]:
    """By forward chaining from every input, with every negation taken as possible."""
    waiting: dict[int, list[int]] = {fact: [] for fact in base.supports}
    lacking = []
    for number, (rule, premises) in enumerate(zip(base.rules, base.premises, strict=True)):
        strengths = rule.strengths or [1.0] * len(premises)
        firm = {premise for premise, strength in zip(premises, strengths, strict=False) if strength == 1}
        opposed = sum((fact, False) in firm for fact, negated in firm if negated)
        derived = [fact for fact, negated in firm if not negated and fact in waiting]
        for fact in derived:
            waiting[fact].append(number)
        possible = rule.weight > 0 and rule.needed <= len(premises) - opposed
        lacking.append(rule.needed - (len(premises) - len(derived)) if possible else len(premises) + 1)
    ready = [number for number, count in enumerate(lacking) if count <= 0]
    for number in ready:  # grows as it goes
        for other in waiting.pop(base.index[base.rules[number].conclusion], ()):
            lacking[other] -= 1
            if lacking[other] == 0:
                ready.append(other)
    return set(ready)

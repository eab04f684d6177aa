"""Finds the errors in a rule file whose entries are each well formed, and what is only worth a note."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nsai.errors import sentence, suggestion
from nsai.io.documents import Place
from nsai.rules.language.conditions import Condition
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.language.schema import Constraint, Exclusive, Fact, Premise, Rule

_MAX_COMPARISONS = 100_000  # for spelling suggestions, each of which compares a name with all the ids
_CYCLE_FACTS_SHOWN = 8
# An argument such as X, Child, _ or ?x, or a lone x, y or z. YAML cuts `[parent(X,Y)]` into "parent(X" and "Y)".
_VARIABLE = re.compile(r"(?:\w\(|,|^(?=\w+\)$))\s*([A-Z_?]\w*|[xyz])\s*(?=[,)]|$)")
NOT_A_VARIABLE = (
    "is not a variable. A rule file has no variables: each name is one plain fact, with one value for each row. "
    "For rules with variables, write a logic program (`nsai logic run`)."
)


class Finding(NamedTuple):
    """One problem in a rule file. An error stops the file from loading, and a note does not."""

    place: Place  # the keys and positions that lead to it, such as ("rules", 3, "conclusion")
    message: str
    is_error: bool = True


def reference_errors(
    facts: Mapping[int, Fact],
    rules: Mapping[int, Rule],
    groups: Mapping[int, Exclusive],
    constraints: Mapping[int, Constraint],
) -> Iterator[Finding]:
    """Check all that needs no `RuleBase`: that ids are unique, that named facts exist, and each entry in itself.

    The arguments map positions in the file to entries. Entries that could not be read are missing from them.
    """
    known = _KnownFacts({fact.id for fact in facts.values()})
    yield from _repeated_ids("facts", facts, taken=set())
    yield from _repeated_ids("rules", rules, taken=set())
    yield from _repeated_ids("exclusive", groups, taken={name.casefold() for name in known.ids})
    for position, fact in facts.items():
        yield from _fact_errors(("facts", position), fact)
    for position, rule in rules.items():
        yield from _rule_errors(("rules", position), rule, known)
    yield from _group_errors(groups, known)
    yield from _repeated_ids("constraints", constraints, taken=set())
    for position, constraint in constraints.items():
        yield from _constraint_errors(("constraints", position), constraint, known)
    yield from _variable_note(rules, known)


def structure_findings(base: RuleBase) -> Iterator[tuple[str, Finding]]:
    """Check how the rules fit together: cycles, groups, and parts that have no effect.

    Yields:
        The id of a fact, rule or group, and a finding about it. The finding's place names only the section, because
        positions in ``base`` differ from those in the file if faulty entries were left out.
    """
    yield from _cycle_findings(base)
    yield from _mixed_groups(base)
    yield from _idle_rules(base)
    yield from _idle_facts(base)


class _KnownFacts:
    """The ids under ``facts:``. It remembers its spelling suggestions, which are slow to find."""

    def __init__(self, ids: set[str]) -> None:
        self.ids = ids
        self._suggestions: dict[str, str] = {}

    def check(self, place: Place, name: str) -> Iterator[Finding]:
        if name in self.ids:
            return
        if name not in self._suggestions and len(self._suggestions) * len(self.ids) < _MAX_COMPARISONS:
            self._suggestions[name] = suggestion(name, self.ids)
        remedy = self._suggestions.get(name) or " List it under `facts`."
        yield Finding(place, f"unknown fact {name!r}.{remedy}")


def _repeated_ids(
    section: str, entries: Mapping[int, Fact | Rule | Exclusive | Constraint], taken: set[str]
) -> Iterator[Finding]:
    for position, entry in entries.items():
        # Facts and groups name columns, and columns match in any case.
        key = entry.id if section in {"rules", "constraints"} else entry.id.casefold()
        if key in taken:
            yield Finding((section, position, "id"), f"the id {entry.id!r} is already taken. Rename one.")
        taken.add(key)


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


def _rule_errors(place: Place, rule: Rule, known: _KnownFacts) -> Iterator[Finding]:
    literals = rule.literals
    for number, premise in enumerate(literals):
        yield from known.check((*place, "premises", number), premise.fact)
    if Premise.parse(rule.conclusion).negated:
        yield Finding((*place, "conclusion"), "a conclusion cannot be negated. Negate a premise instead.")
    else:
        yield from known.check((*place, "conclusion"), rule.conclusion)
    count = len(literals)
    if rule.strengths is not None and len(rule.strengths) != count:
        yield Finding((*place, "strengths"), f"there are {count} premises and {len(rule.strengths)} strengths.")
    if rule.needed > count:
        yield Finding((*place, "at_least"), f"it needs {rule.needed} premises and has {count}, so it can never fire.")
    for premise, times in Counter(literals).items():
        if times > 1:
            message = f"the premise {premise.fact!r} stands twice, so it would count twice."
            yield Finding((*place, "premises"), message, is_error=False)


def _constraint_errors(place: Place, constraint: Constraint, known: _KnownFacts) -> Iterator[Finding]:
    for number, literal in enumerate(constraint.literals):
        yield from known.check((*place, "never", number), literal.fact)
    if (constraint.at_least or 0) > len(constraint.never):
        message = f"`at_least` is {constraint.at_least} and `never` has {len(constraint.never)}, so it forbids nothing."
        yield Finding((*place, "at_least"), message)


def _variable_note(rules: Mapping[int, Rule], known: _KnownFacts) -> Iterator[Finding]:
    """Note the first rule in which two names share what looks like a variable. ``Temp(C)`` by itself is only a name.

    Where the rule is faulty anyway, this is the likely cause, so it stands among the errors.
    """
    for position, rule in rules.items():
        names = [name for name in dict.fromkeys([*rule.premises, rule.conclusion]) if "(" in name or ")" in name]
        uses = Counter(variable for name in names for variable in dict.fromkeys(_VARIABLE.findall(name)))
        for variable, count in uses.items():
            if count > 1:
                is_faulty = not known.ids >= {rule.conclusion, *(fact for fact, _ in rule.literals)}
                yield Finding(("rules", position), f"{variable} {NOT_A_VARIABLE}", is_error=is_faulty)
                return


def _group_errors(groups: Mapping[int, Exclusive], known: _KnownFacts) -> Iterator[Finding]:
    grouped: set[str] = set()
    for position, group in groups.items():
        for number, name in enumerate(group.facts):
            place = ("exclusive", position, "facts", number)
            yield from known.check(place, name)
            if name in grouped:
                yield Finding(place, f"{name!r} is already in a group.")
            grouped.add(name)


def _note(section: str, message: str) -> Finding:
    return Finding((section,), message, is_error=False)


def _cycle_findings(base: RuleBase) -> Iterator[tuple[str, Finding]]:
    """Note each cycle, and refuse a negation inside one: the rules must be stratified to have one meaning."""
    ids = [fact.id for fact in base.facts]
    for cycle in base.cycles:
        shown = ", ".join(ids[fact] for fact in cycle[:_CYCLE_FACTS_SHOWN])
        if len(cycle) > _CYCLE_FACTS_SHOWN:
            shown += ", ..."
        yield ids[cycle[0]], _note("facts", f"it is in a cycle ({shown}), which never proves itself.")
        members = set(cycle)
        rules = [rule for fact in cycle for rule in base.supports[fact]]
        for rule in rules:
            negated_members = [ids[fact] for fact, negated in base.premises[rule] if negated and fact in members]
            for name in negated_members:
                message = f"'not {name}' is inside a cycle ({shown}), so it has no one meaning. Break the cycle."
                yield base.rules[rule].id, Finding(("rules",), message)


def _mixed_groups(base: RuleBase) -> Iterator[tuple[str, Finding]]:
    for group in base.exclusive:
        derived = [base.index[name] in base.supports for name in group.facts]
        if any(derived) and not all(derived):
            message = "some of its facts are derived and some are not. Give a class with no rule `source: derived`."
            yield group.id, Finding(("exclusive",), message)


def _idle_rules(base: RuleBase) -> Iterator[tuple[str, Finding]]:
    can_fire = _rules_that_can_fire(base)
    for number, rule in enumerate(base.rules):
        if base.index[rule.conclusion] not in base.supports:
            if not base.binds_perception(rule):
                message = f"it has no effect: {rule.conclusion!r} has another `source`. To bind it, use `constraints`."
                yield rule.id, _note("rules", message)
        elif number not in can_fire:
            yield rule.id, _note("rules", "it can never fire.")


def _idle_facts(base: RuleBase) -> Iterator[tuple[str, Finding]]:
    used = {fact for premises in base.premises for fact, _ in premises} | base.supports.keys()
    used |= {base.index[name] for group in base.exclusive for name in group.facts}
    used |= {fact for prohibition in base.prohibitions for fact in prohibition.facts}
    for position, fact in enumerate(base.facts):
        if position not in used:
            yield fact.id, _note("facts", "it is unused: no rule names it.")
        if fact.initial and position in base.supports:
            yield fact.id, _note("facts", "its `initial` is ignored: with no rule firing, it is false.")
        if fact.when and (source := base.declared_source(fact)) != "when":
            yield fact.id, _note("facts", f"its `when` is ignored, since its source is {source}.")


def _rules_that_can_fire(base: RuleBase) -> set[int]:
    """Find them by forward chaining, with a count for each rule of the premises that it still lacks.

    Every input, every negation and every premise of strength below 1 is taken as possible from the start.
    """
    waiting_rules: dict[int, list[int]] = {fact: [] for fact in base.supports}
    lacking = []
    for number, (rule, premises) in enumerate(zip(base.rules, base.premises, strict=True)):
        # The lengths differ in a faulty rule, which is still checked.
        strengths = zip(premises, rule.premise_strengths, strict=False)
        full_strength = {premise for premise, strength in strengths if strength == 1}
        awaited = [fact for fact, negated in full_strength if not negated and fact in base.supports]
        for fact in awaited:
            waiting_rules[fact].append(number)
        contradictions = sum((fact, False) in full_strength for fact, negated in full_strength if negated)
        if rule.weight > 0 and rule.needed <= len(premises) - contradictions:
            lacking.append(rule.needed - (len(premises) - len(awaited)))
        else:
            lacking.append(len(premises) + 1)  # more than it can ever get
    ready = [number for number, count in enumerate(lacking) if count <= 0]
    for number in ready:  # a queue, which grows during the loop
        for other in waiting_rules.pop(base.index[base.rules[number].conclusion], ()):
            lacking[other] -= 1
            if lacking[other] == 0:
                ready.append(other)
    return set(ready)

"""Combine several knowledge bases into one."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from nsai.abduction.knowledge import Emit, KnowledgeBase, Result, State, StepwiseKnowledgeBase, Symbol, require_instance
from nsai.abduction.results import plain, plain_symbols
from nsai.errors import require


class AllOf(KnowledgeBase):
    """The conjunction of several rules.

    The first rule gives the result. Each of the others is a check, which rejects a reading with ``None`` or ``False``.

    Args:
        rules: The rules that every explanation obeys.
        preferred: Further rules, highest priority first. For each example, one is dropped only
            where it conflicts with ``rules``, the example's labels or a preferred rule before it.
    """

    def __init__(self, rules: Sequence[KnowledgeBase], preferred: Sequence[KnowledgeBase] = ()) -> None:
        self.rules = list(rules)
        self.preferred = list(preferred)
        self.symbols = _union_of_symbols([*rules, *preferred])
        self.tolerance = rules[0].tolerance

    def alphabet(self, slot: int, length: int) -> Sequence[Symbol]:
        """Return the symbols that every rule allows at this slot. A rule that lists none allows all."""
        alphabets = [plain_symbols(rule.alphabet(slot, length)) or self.symbols for rule in self.rules]
        return [symbol for symbol in self.symbols if all(symbol in alphabet for alphabet in alphabets)]

    def deduce(self, reading: Sequence[Symbol]) -> Result | None:
        """Return the first rule's result, or ``None`` if another rule rejects the reading."""
        main, *checks = self.rules
        if all(_passes(check.deduce(reading)) for check in checks):
            return main.deduce(reading)
        return None

    def attempts(self) -> Iterator[KnowledgeBase]:
        """Yield the rules with each subset of the preferred ones. Those of low priority are dropped first."""
        for kept in itertools.product([True, False], repeat=len(self.preferred)):
            yield AllOf([*self.rules, *itertools.compress(self.preferred, kept)])

    def as_stepwise(self, length: int) -> StepwiseKnowledgeBase | None:
        """Return the rules' product automaton, if all of them are stepwise and take the slots in the same order."""
        parts = [part for rule in self.rules if (part := rule.as_stepwise(length))]
        if len(parts) < len(self.rules):
            return None
        orders = {tuple(part.order(length)) for part in parts}
        return _ProductAutomaton(parts) if len(orders) == 1 else None


class FirstOf(KnowledgeBase):
    """Rules in order of priority: a reading's result comes from the first rule that does not return ``None``.

    Args:
        rules: The rules, highest priority first. A rule is not asked about a reading outside its alphabets.
    """

    def __init__(self, rules: Sequence[KnowledgeBase]) -> None:
        self.rules = list(rules)
        self.symbols = _union_of_symbols(rules)
        self.tolerance = max(rule.tolerance for rule in rules)

    def alphabet(self, slot: int, length: int) -> Sequence[Symbol]:
        """Return the symbols that any rule allows at this slot. A rule that lists none allows all."""
        alphabets = [plain_symbols(rule.alphabet(slot, length)) or self.symbols for rule in self.rules]
        return [symbol for symbol in self.symbols if any(symbol in alphabet for alphabet in alphabets)]

    def deduce(self, reading: Sequence[Symbol]) -> Result | None:
        """Return the result of the first rule that applies, or ``None`` if none does."""
        for rule in self.rules:
            alphabets = (plain_symbols(rule.alphabet(n, len(reading))) or self.symbols for n in range(len(reading)))
            applies = all(symbol in alphabet for symbol, alphabet in zip(reading, alphabets, strict=True))
            if applies and (result := rule.deduce(reading)) is not None:
                return result
        return None


class _ProductAutomaton(StepwiseKnowledgeBase):
    """Runs stepwise rules side by side. Its state is the tuple of their states, and its outputs are the first's."""

    def __init__(self, parts: Sequence[StepwiseKnowledgeBase]) -> None:
        self.parts = parts
        self.start = tuple(part.start for part in parts)
        self.tolerance = parts[0].tolerance

    def step(self, state: State, symbol: Symbol) -> State | Emit | None:
        outcomes = [part.step(part_state, symbol) for part, part_state in zip(self.parts, state, strict=True)]
        next_states = tuple(outcome.state if isinstance(outcome, Emit) else outcome for outcome in outcomes)
        if any(next_state is None for next_state in next_states):
            return None
        if isinstance(outcomes[0], Emit):
            return Emit(next_states, outcomes[0].output)
        return next_states

    def finish(self, state: State) -> Result | None:
        result, *checks = (part.finish(part_state) for part, part_state in zip(self.parts, state, strict=True))
        return result if all(map(_passes, checks)) else None

    def order(self, length: int) -> Sequence[int]:
        return self.parts[0].order(length)

    def split(self, result: Result, length: int) -> Sequence[Any]:
        return self.parts[0].split(result, length)


def _passes(check_result: Result | None) -> bool:
    value = plain(check_result)
    return value is not None and value is not False


def _union_of_symbols(rules: Sequence[KnowledgeBase]) -> list[Symbol]:
    require(len(rules) > 0, "Composed knowledge needs at least one rule.")
    for rule in rules:
        require_instance(rule)
    return list(dict.fromkeys(symbol for rule in rules for symbol in plain_symbols(rule.symbols)))

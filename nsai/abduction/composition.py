"""Knowledge made of several rules."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from nsai.abduction.knowledge import Emit, KnowledgeBase, Result, State, StepwiseKnowledgeBase, Symbol, require_instance
from nsai.abduction.results import plain
from nsai.errors import require


class AllOf(KnowledgeBase):
    """Rules that must all hold. The first gives the result; another rejects with ``None`` or ``False``.

    Args:
        rules: The rules that every explanation obeys.
        preferred: Further rules, highest priority first. For each example, one is dropped only
            where it conflicts with ``rules``, the example's labels or a preferred rule before it.
    """

    def __init__(self, rules: Sequence[KnowledgeBase], preferred: Sequence[KnowledgeBase] = ()) -> None:
        self.rules, self.preferred = list(rules), list(preferred)
        self.symbols = _symbols_of([*rules, *preferred])
        self.tolerance = rules[0].tolerance

    def alphabet(self, slot: int, length: int) -> Sequence[Symbol]:
        alphabets = [rule.alphabet(slot, length) or self.symbols for rule in self.rules]
        return [symbol for symbol in self.symbols if all(symbol in alphabet for alphabet in alphabets)]

    def deduce(self, reading: Sequence[Symbol]) -> Result | None:
        main, *checks = self.rules
        return main.deduce(reading) if all(_passes(check.deduce(reading)) for check in checks) else None

    def attempts(self) -> Iterator[KnowledgeBase]:
        for kept in itertools.product([True, False], repeat=len(self.preferred)):
            yield AllOf([*self.rules, *itertools.compress(self.preferred, kept)])

    def as_stepwise(self, length: int) -> StepwiseKnowledgeBase | None:
        parts = [part for rule in self.rules if (part := rule.as_stepwise(length))]
        in_step = len(parts) == len(self.rules) and len({tuple(part.order(length)) for part in parts}) == 1
        return _InStep(parts) if in_step else None


class FirstOf(KnowledgeBase):
    """Rules by priority: a reading's result comes from the first rule that does not return ``None``.

    Args:
        rules: Highest priority first. A rule is not asked about a reading outside its alphabets.
    """

    def __init__(self, rules: Sequence[KnowledgeBase]) -> None:
        self.rules = list(rules)
        self.symbols = _symbols_of(rules)
        self.tolerance = max(rule.tolerance for rule in rules)

    def alphabet(self, slot: int, length: int) -> Sequence[Symbol]:
        alphabets = [rule.alphabet(slot, length) or self.symbols for rule in self.rules]
        return [symbol for symbol in self.symbols if any(symbol in alphabet for alphabet in alphabets)]

    def deduce(self, reading: Sequence[Symbol]) -> Result | None:
        for rule in self.rules:
            alphabets = (rule.alphabet(slot, len(reading)) or self.symbols for slot in range(len(reading)))
            applies = all(symbol in alphabet for symbol, alphabet in zip(reading, alphabets, strict=True))
            if applies and (result := rule.deduce(reading)) is not None:
                return result
        return None


class _InStep(StepwiseKnowledgeBase):
    """Stepwise rules that take the slots in one order, run side by side."""

    def __init__(self, parts: Sequence[StepwiseKnowledgeBase]) -> None:
        self.parts = parts
        self.start = tuple(part.start for part in parts)
        self.tolerance = parts[0].tolerance

    def step(self, state: State, symbol: Symbol) -> State | Emit | None:
        moves = [part.step(own, symbol) for part, own in zip(self.parts, state, strict=True)]
        states = tuple(move.state if isinstance(move, Emit) else move for move in moves)
        if any(own is None for own in states):
            return None
        return Emit(states, moves[0].output) if isinstance(moves[0], Emit) else states

    def finish(self, state: State) -> Result | None:
        last, *checks = (part.finish(own) for part, own in zip(self.parts, state, strict=True))
        return last if all(map(_passes, checks)) else None

    def order(self, length: int) -> Sequence[int]:
        return self.parts[0].order(length)

    def split(self, result: Result, length: int) -> Sequence[Any]:
        return self.parts[0].split(result, length)


def _passes(result: Result | None) -> bool:
    return plain(result) is not None and plain(result) is not False


def _symbols_of(rules: Sequence[KnowledgeBase]) -> list[Symbol]:
    require(len(rules) > 0, "Composed knowledge needs at least one rule.")
    for rule in rules:
        require_instance(rule)
    return list(dict.fromkeys(symbol for rule in rules for symbol in rule.symbols))

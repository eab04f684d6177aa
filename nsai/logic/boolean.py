"""Applies ground rules to any values with ``&`` and ``|``: decision diagrams, or the bits of many sampled worlds."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, Protocol, Self, TypeVar

from nsai.logic.ground import Rule


class Boolean(Protocol):
    """An element of a Boolean algebra."""

    def __and__(self, other: Self, /) -> Self: ...
    def __or__(self, other: Self, /) -> Self: ...
    def __invert__(self) -> Self: ...


B = TypeVar("B", bound=Boolean)


class Valuation(Generic[B]):
    """The values of a ground program's atoms, as far as they are known.

    Args:
        false: The algebra's false. Its complement is true.

    Attributes:
        values: The value of each atom.
    """

    def __init__(self, false: B) -> None:
        self.false, self.true = false, ~false
        self.values: dict[int, B] = {}

    def literal(self, literal: int) -> B:
        """Return the value of a literal."""
        return self.values[literal] if literal >= 0 else ~self.values[~literal]

    def derive(self, rules: Iterable[Rule]) -> B:
        """Return the disjunction of some rules' bodies."""
        return self.combine(operator.or_, [self._body(rule) for rule in rules] or [self.false])

    def combine(self, connective: Callable[[B, B], B], operands: Sequence[B]) -> B:
        """Join one or more operands, in pairs, which keeps the intermediate diagrams few and small."""
        while len(operands) > 1:
            joined = list(map(connective, operands[::2], operands[1::2]))
            operands = [*joined, *operands[2 * len(joined) :]]
        return operands[0]

    def _body(self, rule: Rule) -> B:
        operands = list(map(self.literal, rule.body))
        if rule.needed == len(operands):
            return self.combine(operator.and_, operands or [self.true])
        # reached[n] tells whether n or more of the operands so far hold.
        reached = [self.true] + [self.false] * rule.needed
        for operand in reversed(operands):
            for count in range(rule.needed, 0, -1):
                reached[count] = self.combine(operator.or_, [reached[count], reached[count - 1] & operand])
        return reached[-1]

"""The knowledge of the shipped tasks. It uses only the public interface, so it can serve as an example."""

from collections.abc import Sequence

from nsai.abduction.knowledge import Emit, KnowledgeBase, StepwiseKnowledgeBase, Symbol


class DigitSum(KnowledgeBase):
    """The sum of any number of digits."""

    symbols = range(10)

    def deduce(self, reading: Sequence[int]) -> int:
        """Add up the digits."""
        return sum(reading)


class Addition(StepwiseKnowledgeBase):
    """The sum of two numbers of equal length, written one after the other, added column by column.

    Each column emits one digit of the sum, the least significant first, and leaves its carry in the state.
    """

    symbols = range(10)
    start = (0, False)  # the column's total so far, and whether it holds the first number's digit

    def order(self, length: int) -> list[int]:
        """Take the columns from right to left, and in each the first number's digit before the second's."""
        digits = length // 2
        return [slot for column in reversed(range(digits)) for slot in (column, digits + column)]

    def step(self, state: tuple[int, bool], symbol: int) -> tuple[int, bool] | Emit:
        """Add a digit to the column's total. After the second, emit the total's last digit and carry the rest."""
        total, has_first_digit = state
        total += symbol
        if not has_first_digit:
            return total, True
        carry, digit = divmod(total, 10)
        return Emit((carry, False), digit)

    def finish(self, state: tuple[int, bool]) -> int:
        """Output the last carry."""
        carry, _ = state
        return carry

    def join(self, outputs: Sequence[int]) -> int:
        """Make the sum from its digits, which come least significant first."""
        return sum(int(digit * 10**place) for place, digit in enumerate(outputs))

    def split(self, result: int, length: int) -> list[int]:
        """List the digit that each column must emit, and then the last carry."""
        digits = length // 2
        return [result // 10**place % 10 for place in range(digits)] + [result // 10**digits]


class Luhn(StepwiseKnowledgeBase):
    """Whether a string of digits passes the Luhn check, as card numbers do."""

    symbols = range(10)
    start = (0, False)  # the total modulo 10, and whether the next digit is doubled

    def order(self, length: int) -> range:
        """Take the digits from right to left."""
        return range(length - 1, -1, -1)

    def step(self, state: tuple[int, bool], symbol: int) -> tuple[int, bool]:
        """Add the digit to the total. Every second digit is doubled, and counts as the sum of the double's digits."""
        total, doubled = state
        value = sum(divmod(2 * symbol, 10)) if doubled else symbol
        return (total + value) % 10, not doubled

    def finish(self, state: tuple[int, bool]) -> bool:
        """Tell whether the total is a multiple of 10."""
        total, _ = state
        return total == 0


class Equation(KnowledgeBase):
    """Whether ``a + b = c`` or ``a - b = c`` holds, for the slots a, operator, b and c."""

    symbols = (*range(10), "+", "-")

    def alphabet(self, slot: int, length: int) -> Sequence[int | str]:
        """Allow an operator in the second slot, and a digit in any other."""
        return ("+", "-") if slot == 1 else range(10)

    def deduce(self, reading: Sequence[int | str]) -> bool:
        """Tell whether the equation holds."""
        a, operator, b, c = reading
        if operator == "+":
            return int(a) + int(b) == c
        return int(a) - int(b) == c


class Arithmetic(KnowledgeBase):
    """The value of one-digit numbers joined by ``+ - * /``, with the usual precedence."""

    symbols = (*range(1, 10), "+", "-", "*", "/")
    tolerance = 1e-9

    def alphabet(self, slot: int, length: int) -> Sequence[int | str]:
        """Allow digits and operators alternately."""
        return ("+", "-", "*", "/") if slot % 2 else range(1, 10)

    def deduce(self, reading: Sequence[Symbol]) -> float | None:
        """Evaluate the formula. One that ends with an operator is impossible."""
        if len(reading) % 2 == 0:
            return None
        total = 0.0  # the sum of the finished terms
        term = float(reading[0])
        for operator, number in zip(reading[1::2], reading[2::2], strict=True):
            if operator == "*":
                term *= number
            elif operator == "/":
                term /= number
            else:
                total += term
                term = number if operator == "+" else -number
        return total + term

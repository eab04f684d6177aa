"""The knowledge of the shipped tasks, written on the public interface alone."""

from collections.abc import Sequence

from nsai.abduction.knowledge import Emit, KnowledgeBase, StepwiseKnowledgeBase, Symbol


class DigitSum(KnowledgeBase):
    """The sum of any number of digits."""

    symbols = range(10)

    def deduce(self, reading: Sequence[int]) -> int:
        return sum(reading)


class Addition(StepwiseKnowledgeBase):
    """The sum of two numbers of equal length, written one after the other, added column by column."""

    symbols = range(10)
    start = (0, False)  # the column's total so far, and whether it holds the first number's digit

    def order(self, length: int) -> list[int]:
        digits = length // 2
        return [slot for column in reversed(range(digits)) for slot in (column, digits + column)]

    def step(self, state: tuple[int, bool], symbol: int) -> tuple[int, bool] | Emit:
        total, half_done = state[0] + symbol, state[1]
        return Emit((total // 10, False), total % 10) if half_done else (total, True)

    def finish(self, state: tuple[int, bool]) -> int:
        return state[0]

    def join(self, outputs: Sequence[int]) -> int:
        return sum(int(digit * 10**place) for place, digit in enumerate(outputs))

    def split(self, result: int, length: int) -> list[int]:
        digits = length // 2
        return [result // 10**place % 10 for place in range(digits)] + [result // 10**digits]


class Luhn(StepwiseKnowledgeBase):
    """Whether a string of digits passes the Luhn check, as card numbers do."""

    symbols = range(10)
    start = (0, False)  # the total modulo 10, and whether the next digit is doubled

    def order(self, length: int) -> range:
        return range(length - 1, -1, -1)

    def step(self, state: tuple[int, bool], symbol: int) -> tuple[int, bool]:
        total, doubled = state
        return (total + (sum(divmod(2 * symbol, 10)) if doubled else symbol)) % 10, not doubled

    def finish(self, state: tuple[int, bool]) -> bool:
        return state[0] == 0


class Equation(KnowledgeBase):
    """Whether ``a + b = c`` or ``a - b = c`` holds, for the slots a, operator, b and c."""

    symbols = (*range(10), "+", "-")

    def alphabet(self, slot: int, length: int) -> Sequence[int | str]:
        return ("+", "-") if slot == 1 else range(10)

    def deduce(self, reading: Sequence[int | str]) -> bool:
        a, operator, b, c = reading
        return (int(a) + int(b) if operator == "+" else int(a) - int(b)) == c


class Arithmetic(KnowledgeBase):
    """The value of one-digit numbers joined by ``+ - * /``, with the usual precedence."""

    symbols = (*range(1, 10), "+", "-", "*", "/")
    tolerance = 1e-9

    def alphabet(self, slot: int, length: int) -> Sequence[int | str]:
        return ("+", "-", "*", "/") if slot % 2 else range(1, 10)

    def deduce(self, reading: Sequence[Symbol]) -> float | None:
        if len(reading) % 2 == 0:
            return None
        total, term = 0.0, float(reading[0])
        for operator, number in zip(reading[1::2], reading[2::2], strict=True):
            if operator == "*":
                term *= number
            elif operator == "/":
                term /= number
            else:
                total, term = total + term, number if operator == "+" else -number
        return total + term

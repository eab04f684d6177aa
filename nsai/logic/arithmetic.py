"""Evaluates arithmetic as ProbLog does: on integers of any size and on floats, with ``//`` rounding down."""

import math
import operator
from collections.abc import Callable
from typing import Any

from nsai.logic.terms import Predicate, Real, Struct, Term, written

_MAX_BITS = 1_000_000  # squaring in a recursion would fill the memory long before the budget of atoms is spent
_DECIMALS = 15


class EvaluationError(Exception):
    """An expression or a built-in goal has no value. The message gives the cause, and the caller adds the place."""


def _power(base: float, exponent: float) -> float:
    if isinstance(base, int) and isinstance(exponent, int) and exponent >= 0:
        _require_room((abs(base).bit_length() - 1) * exponent)
        return base**exponent
    return math.pow(base, exponent)


def _shift_left(number: int, bits: int) -> int:
    _require_room(bits)
    return number << bits


def _require_room(bits: float) -> None:
    if bits > _MAX_BITS:
        raise OverflowError(f"an integer of over {_MAX_BITS:,} bits")


_FROM_MATH = "exp log log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh gamma lgamma erf erfc"
_FUNCTIONS: dict[Predicate, Callable[..., Any]] = {
    ("pi", 0): lambda: math.pi,
    ("e", 0): lambda: math.e,
    ("inf", 0): lambda: math.inf,
    ("epsilon", 0): lambda: math.ulp(1.0),
    ("+", 1): operator.pos,
    ("-", 1): operator.neg,
    ("\\", 1): operator.invert,
    ("abs", 1): abs,
    ("sign", 1): lambda x: (x > 0) - (x < 0),
    ("float", 1): float,
    ("integer", 1): math.trunc,
    ("truncate", 1): math.trunc,
    ("floor", 1): math.floor,
    ("ceiling", 1): math.ceil,
    ("round", 1): round,
    ("float_integer_part", 1): math.trunc,
    ("float_fractional_part", 1): lambda x: x - math.trunc(x),
    **{(name, 1): getattr(math, name) for name in _FROM_MATH.split()},
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("/", 2): operator.truediv,
    ("//", 2): operator.floordiv,
    ("div", 2): operator.floordiv,
    ("mod", 2): operator.mod,
    ("rem", 2): operator.mod,
    ("**", 2): _power,
    ("^", 2): _power,
    ("exp", 2): math.pow,
    ("min", 2): min,
    ("max", 2): max,
    ("atan", 2): math.atan2,
    ("atan2", 2): math.atan2,
    ("/\\", 2): operator.and_,
    ("\\/", 2): operator.or_,
    ("xor", 2): operator.xor,
    ("<<", 2): _shift_left,
    (">>", 2): operator.rshift,
}


def evaluate(expression: Term) -> int | float:
    """Compute the value of a ground expression, or raise `EvaluationError`."""
    if isinstance(expression, int):
        return expression
    if isinstance(expression, Real):
        return expression.value
    if not isinstance(expression, Struct) or expression.predicate not in _FUNCTIONS:
        raise EvaluationError(f"{written(expression)} is not a number or an arithmetic function")
    arguments = [evaluate(argument) for argument in expression.args]
    try:
        value = _FUNCTIONS[expression.predicate](*arguments)
        if isinstance(value, int):
            _require_room(value.bit_length())
        elif math.isnan(value):
            raise ValueError("the result is undefined")
    except (ArithmeticError, ValueError, TypeError) as error:
        cause = "it takes integers only" if isinstance(error, TypeError) else error.args[-1]
        raise EvaluationError(f"`{expression.name}` has no value here ({cause})") from None
    return value


def number_term(value: int | float) -> Term:
    """Turn a result into a term. As in ProbLog, a float is rounded, so that ``0.3 is 0.1 + 0.2`` holds."""
    return value if isinstance(value, int) else Real(round(value, _DECIMALS))

"""Compare the results that the knowledge deduces with those that the data states."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

import numpy as np
import torch

from nsai.abduction.knowledge import Result, Symbol

_NUMBERS = (int, float)


def plain(result: Result) -> Result:
    """Convert a result to a hashable built-in value.

    Lists, arrays and tensors become tuples, and other types of number become ``int`` or ``float``. Infinity and NaN
    become ``None``, which marks an impossible reading. Anything else is returned unchanged.
    """
    if type(result) is int or result is None:
        return result
    if isinstance(result, float):
        return float(result) if math.isfinite(result) else None
    if isinstance(result, list | tuple):
        return tuple(map(plain, result))
    if isinstance(result, np.generic | np.ndarray | torch.Tensor):
        return plain(result.tolist())
    if isinstance(result, Fraction | Decimal):
        return int(result) if result == int(result) else float(result)
    return result


def plain_symbols(symbols: Iterable[Symbol]) -> list[Symbol]:
    """Convert any of NumPy's and torch's values among the symbols to the built-in ones that look the same."""
    values = (symbol.numpy()[()] if isinstance(symbol, torch.Tensor) else symbol for symbol in symbols)
    # Going through its text keeps a float32's 0.1 from becoming 0.10000000149.
    values = (float(str(value)) if isinstance(value, np.floating) else value for value in values)
    return [plain(value) if isinstance(value, np.generic | np.ndarray) else value for value in values]


def matches(deduced: Result | None, stated: Result | None, tolerance: float) -> bool:
    """Tell whether two results agree. Both must have been through `plain`.

    Args:
        deduced: What the knowledge gives. ``None`` means impossible, and agrees with nothing.
        stated: What the data says. ``None`` means not stated, and agrees with any possible result.
        tolerance: How far apart two numbers may be if either is a float. Tuples are compared item by item.
    """
    if deduced is None:
        return False
    if stated is None or deduced == stated:
        return True
    if isinstance(deduced, tuple) and isinstance(stated, tuple) and len(deduced) == len(stated):
        return all(a == b or matches(a, b, tolerance) for a, b in zip(deduced, stated, strict=True))
    both_numbers = isinstance(deduced, _NUMBERS) and isinstance(stated, _NUMBERS)
    either_float = isinstance(deduced, float) or isinstance(stated, float)
    # Fractions are exact, and do not overflow on an integer that is too large for a float.
    return both_numbers and either_float and abs(Fraction(deduced) - Fraction(stated)) <= tolerance


class ResultIndex:
    """Finds, among many results, those that match a stated one, mostly without comparing it with them all.

    Args:
        results: The results to search among, after `plain`.
        tolerance: As for `matches`.
    """

    def __init__(self, results: Iterable[Result], tolerance: float) -> None:
        self._results = dict.fromkeys(result for result in results if result is not None)  # an ordered set
        self._sorted_numbers = sorted(result for result in self._results if isinstance(result, _NUMBERS))
        self._has_floats = any(map(_contains_float, self._results))
        self._tolerance = tolerance

    def matching(self, stated: Result | None) -> list[Result]:
        """Return the results that match ``stated``. All of them match ``None``."""
        return [result for result in self._candidates(stated) if matches(result, stated, self._tolerance)]

    def _candidates(self, stated: Result | None) -> Iterable[Result]:
        if stated is None:
            return self._results
        if not (self._has_floats or _contains_float(stated)):  # then only an equal result can match
            return [stated] if stated in self._results else []
        if isinstance(stated, _NUMBERS):
            return self._numbers_near(stated)
        return self._results

    def _numbers_near(self, stated: float) -> list[Result]:
        numbers = self._sorted_numbers
        centre, tolerance = Fraction(stated), Fraction(self._tolerance)
        # Comparing with a Fraction is slow, so bisect for the number itself and widen the range from there.
        start = end = bisect_left(numbers, stated)
        while start > 0 and numbers[start - 1] >= centre - tolerance:
            start -= 1
        while end < len(numbers) and numbers[end] <= centre + tolerance:
            end += 1
        return numbers[start:end]


def _contains_float(result: Result) -> bool:
    if isinstance(result, tuple):
        return any(map(_contains_float, result))
    return isinstance(result, float)

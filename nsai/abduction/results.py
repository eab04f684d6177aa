"""When a deduced result counts as the stated one."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

import numpy as np
import torch

from nsai.abduction.knowledge import Result

_NUMBERS = (int, float)


def plain(result: Result) -> Result:
    """The result as a hashable built-in value. Infinity and NaN count as impossible."""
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


def matches(deduced: Result | None, stated: Result | None, tolerance: float) -> bool:
    """Whether two plain results agree. Integers are exact; any possible result agrees with an unstated one."""
    if deduced is None or stated is None:
        return deduced is not None
    if deduced == stated:
        return True
    if isinstance(deduced, tuple) and isinstance(stated, tuple) and len(deduced) == len(stated):
        return all(a == b or matches(a, b, tolerance) for a, b in zip(deduced, stated, strict=True))
    numeric = isinstance(deduced, _NUMBERS) and isinstance(stated, _NUMBERS)
    inexact = isinstance(deduced, float) or isinstance(stated, float)
    return numeric and inexact and abs(Fraction(deduced) - Fraction(stated)) <= tolerance


class ResultIndex:
    """Finds, among many distinct results, those that match a stated one."""

    def __init__(self, results: Iterable[Result], tolerance: float) -> None:
        self._results = dict.fromkeys(result for result in results if result is not None)
        self._numbers = sorted(result for result in self._results if isinstance(result, _NUMBERS))
        self._has_floats = any(map(_holds_float, self._results))
        self._tolerance = tolerance

    def matching(self, stated: Result | None) -> list[Result]:
        near: Iterable[Result] = self._results
        if stated is not None and not (self._has_floats or _holds_float(stated)):
            near = [stated] if stated in self._results else []
        elif isinstance(stated, _NUMBERS):
            numbers, centre, reach = self._numbers, Fraction(stated), Fraction(self._tolerance)
            first = end = bisect_left(numbers, stated)
            while first and numbers[first - 1] >= centre - reach:
                first -= 1
            while end < len(numbers) and numbers[end] <= centre + reach:
                end += 1
            near = numbers[first:end]
        return [result for result in near if matches(result, stated, self._tolerance)]


def _holds_float(result: Result) -> bool:
    return any(map(_holds_float, result)) if isinstance(result, tuple) else isinstance(result, float)

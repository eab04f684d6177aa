"""A chunk of a table, read a column at a time, and the value of a condition on it.

Truth values are float64 arrays, with NaN for unknown, and combine as in Kleene's logic.
"""

import ast
import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import regex
from numpy.typing import NDArray

from nsai.errors import UserError, sentence
from nsai.io.cells import MISSING, TRUTH, Numbers
from nsai.io.tables import TableFormat, column_key, read_table

Values = NDArray[np.float64]

MATCH_SECONDS = 2.0

_OPERATIONS: dict[type | str, Any] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Mod: np.mod},
    **{ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive, "min": np.minimum, "max": np.maximum},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal},
}


class Columns:
    """Converts each distinct cell once, and names the line of one that it cannot read.

    Args:
        frame: Trimmed text, as `read_table` gives it.
        origin: What messages call the table.
        numbers: The table's way of writing numbers, shared by its chunks.
    """

    def __init__(self, frame: pd.DataFrame, origin: str, numbers: Numbers) -> None:
        self.frame, self.origin, self._numbers = frame, origin, numbers
        self._distinct = functools.cache(lambda name: pd.factorize(frame[column_key(name)].to_numpy()))
        self.numbers = functools.cache(lambda name: self.convert(name, self._number))

    def __len__(self) -> int:
        return len(self.frame)

    def rows(self, chosen: NDArray[np.bool_]) -> "Columns":
        return Columns(self.frame[chosen], self.origin, self._numbers)

    def text(self, name: str) -> list[str]:
        return self.frame[column_key(name)].tolist()

    def distinct(self, name: str) -> list[str]:
        return self._distinct(name)[1].tolist()

    def learn_numbers(self, names: Iterable[str]) -> None:
        """Let all of these columns have their say on the decimal mark before any is read."""
        self._numbers.learn(cell for name in names for cell in self.distinct(name))

    def convert(self, name: str, read: Callable[[str], float]) -> Values:
        """``read`` of each cell, and NaN for an empty one. It raises ``ValueError`` to refuse a cell."""
        codes, cells = self._distinct(name)
        values = np.full(len(cells), np.nan)
        for code, cell in enumerate(cells):
            try:
                values[code] = read(cell) if cell else np.nan
            except ValueError as error:
                line = self.frame.index[int(np.argmax(codes == code))]
                raise UserError(f"{self.origin}, line {line}, column {name!r}: {sentence(error)}") from None
        return values[codes]

    def confidences(self, name: str) -> Values:
        return self.convert(name, self._confidence)

    def is_numeric(self, name: str) -> bool:
        return all(cell.casefold() in MISSING or Numbers.fits(cell) for cell in self.distinct(name))

    def truth(self, node: ast.expr) -> Values:
        """The value of a checked `Condition.tree`."""
        match node:
            case ast.BoolOp(op=op, values=parts):
                values = np.stack([self.truth(part) for part in parts])
                settles, combine = (0, np.min) if isinstance(op, ast.And) else (1, np.max)
                return np.where((values == settles).any(axis=0), settles, combine(values, axis=0))
            case ast.UnaryOp(operand=operand):
                return 1 - self.truth(operand)
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return self._compared(left, op, right)
            case ast.Call(args=[ast.Name(id=name), ast.Constant(value=str() as pattern)]):
                return self.convert(name, functools.partial(_found, regex.compile(pattern)))
            case ast.Call(args=[ast.Name(id=name)]):
                return np.nan_to_num(self.convert(name, lambda cell: cell.casefold() in MISSING), nan=1)
        return self.confidences(_name(node))

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Values:
        equality = isinstance(op, ast.Eq | ast.NotEq)
        match left, right:
            case _, ast.Constant(value=str() as word):
                same = self.convert(_name(left), lambda cell: column_key(cell) == column_key(word))
            case _, ast.Constant(value=bool() as wanted):
                same = abs(self.confidences(_name(left)) - (not wanted))
            case ast.Name(id=one), ast.Name(id=other) if equality and not (
                self.is_numeric(one) and self.is_numeric(other)
            ):
                pairs = zip(self.text(one), self.text(other), strict=True)
                same = np.array([self._same(a, b) if a and b else np.nan for a, b in pairs], dtype=np.float64)
            case _:
                with np.errstate(all="ignore"):
                    a, b = self._value(left), self._value(right)
                return np.where(np.isnan(a) | np.isnan(b), np.nan, _OPERATIONS[type(op)](a, b))
        return same if isinstance(op, ast.Eq) else 1 - same

    def _same(self, one: str, other: str) -> bool:
        if Numbers.fits(one) and Numbers.fits(other):
            return self._number(one) == self._number(other)
        return column_key(one) == column_key(other)

    def _value(self, node: ast.expr) -> Values:
        match node:
            case ast.Constant(value=int() | float() as number):
                return np.full(len(self), float(number))
            case ast.UnaryOp(op=op, operand=operand):
                return _OPERATIONS[type(op)](self._value(operand))
            case ast.BinOp(left=left, op=binary, right=right):
                return _OPERATIONS[type(binary)](self._value(left), self._value(right))
            case ast.Call(func=ast.Name(id=function), args=arguments):
                values = [self._value(argument) for argument in arguments]
                return np.abs(values[0]) if function == "abs" else functools.reduce(_OPERATIONS[function], values)
        return self.numbers(_name(node))

    def _number(self, cell: str) -> float:
        return np.nan if cell.casefold() in MISSING else float(self._numbers.plain(cell))

    def _confidence(self, cell: str) -> float:
        if cell.casefold() in TRUTH:
            return TRUTH[cell.casefold()]
        value = self._number(cell) if Numbers.fits(cell) or cell.casefold() in MISSING else -1
        if value < 0 or value > 1:
            raise ValueError(
                f"{cell[:40]!r} is not yes/no, true/false or a confidence from 0 to 1. "
                "For a measurement, give the fact a `when:`"
            )
        return value


def read_columns(path: Path, known: Collection[str], form: TableFormat, chunk_rows: int) -> Iterator[Columns]:
    """A table in chunks. ``known`` holds the `column_key` of each column that may mark its header."""
    numbers = Numbers(form.decimal)
    return (Columns(frame, str(path), numbers) for frame in read_table(path, known.__contains__, form, chunk_rows))


def _name(node: ast.expr) -> str:
    assert isinstance(node, ast.Name)
    return node.id


def _found(pattern: "regex.Pattern[str]", cell: str) -> bool:
    try:
        return pattern.search(cell, timeout=MATCH_SECONDS) is not None
    except TimeoutError:
        raise ValueError(
            f"the pattern {pattern.pattern!r} takes over {MATCH_SECONDS:g} s on this cell. Simplify it"
        ) from None

"""The value of a condition on each row of a table.

Truth values are float64 arrays, with NaN for unknown, and combine as in Kleene's logic.
"""

import ast
import functools
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import regex

from nsai.io.cells import (
    CLOCK,
    DAYS,
    PRECISIONS,
    TRUTH,
    Numeral,
    date_orders,
    date_precision,
    folded,
    formatted_date,
    number_text,
    read_date,
)
from nsai.io.columns import ColumnType, Table, Values
from nsai.rules.tables.arithmetic import Calculator

MATCH_SECONDS = 2.0

_IS_SHORTEST = re.compile(r"(?:0|-?[1-9]\d*)(?:\.\d*[1-9])?", re.ASCII).fullmatch


class Evaluator:
    """Interprets conditions on a table whose types are settled.

    Args:
        table: The rows.
        named_texts: For each folded column name, the folded texts that the rules compare it with. A mark for a missing
            value is a category like any other in a column where the rules ask for it, as in ``region == "NA"``.
    """

    def __init__(self, table: Table, named_texts: Mapping[str, Collection[str]] | None = None) -> None:
        self._table, self._named_texts = table, named_texts or {}
        self._calculator = Calculator(table)

    def truth(self, node: ast.expr) -> Values:
        """Return ``[rows]``, the value of a `Condition.tree`."""
        table = self._table
        match node:
            case ast.BoolOp(values=[only]):
                return self.truth(only)
            case ast.BoolOp(op=op, values=parts):
                return functools.reduce(_and if isinstance(op, ast.And) else _or, map(self.truth, parts))
            case ast.UnaryOp(operand=operand):
                return 1 - self.truth(operand)
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return self._compared(left, op, right)
            case ast.Call(args=[ast.Name(id=name), ast.Constant(value=str() as pattern)]):
                return self._matches(name, pattern)
            case ast.Call(args=[ast.Name(id=name)]):
                return table.is_missing(name).astype(np.float64)
        assert isinstance(node, ast.Name)
        return table.confidences(node.id)

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Values:
        match left, op, right:
            case ast.Name(id=name), _, ast.Constant(value=str() as text):
                same = self._equals_text(name, text)
            case ast.Name(id=name), _, ast.Constant(value=bool() as wanted):
                same = abs(self._table.confidences(name) - (not wanted))
            case ast.Name(id=name), ast.Eq() | ast.NotEq(), ast.Constant(value=0 | 1 as digit) if (
                self._table.type_of(name).kind == "truth"
            ):
                same = abs(self._table.confidences(name) - (not digit))
            case ast.Name(id=one), ast.Eq() | ast.NotEq(), ast.Name(id=other) if not self._are_dates(one, other):
                same = self._equal_cells(one, other)
            case _:
                return self._calculator.compared(left, op, right)
        return same if isinstance(op, ast.Eq) else 1 - same

    def _missing_marks(self, name: str) -> set[str]:
        return set(self._table.type_of(name).missing).difference(self._named_texts.get(folded(name), ()))

    def _matches(self, name: str, pattern: str) -> Values:
        """A pattern can ask for a mark such as N/A, but that it is not found there says nothing."""
        search, marks = regex.compile(unicodedata.normalize("NFC", pattern)).search, self._missing_marks(name)

        def found(cell: str) -> float:
            try:
                if cell and search(unicodedata.normalize("NFC", cell), timeout=MATCH_SECONDS):
                    return 1
            except TimeoutError:
                raise ValueError(
                    f"the pattern {pattern!r} takes over {MATCH_SECONDS:g} s on this cell. Simplify it"
                ) from None
            return np.nan if cell.casefold() in marks else 0

        return self._table.convert(name, found)

    def _equals_text(self, name: str, text: str) -> Values:
        """Compare as text. A date, a time, a truth value and a stored number equal any way of writing them."""
        kind, wanted, marks = self._table.type_of(name), folded(text), self._missing_marks(name)
        is_same = _date_test(text.strip(), kind) if kind.kind == "date" else _spelling_test(wanted, kind)

        def equals(cell: str) -> float:
            if (key := folded(cell)) == wanted:
                return 1
            return np.nan if key in marks else is_same is not None and is_same(cell)

        same = self._table.convert(name, equals)
        column, numeral = self._table.column(name), Numeral.parse(text.strip())
        if column.stored is not None and numeral and kind.kind != "code" and not re.match(r"0\d", text.strip()):
            number = float(numeral.readings.get(".") or numeral.readings[","])
            same[column.stored[column.codes] == number] = 1
        return same

    def _are_dates(self, one: str, other: str) -> bool:
        """Two columns that both write 01/02/2024 can be compared as text, whichever day that is."""
        first, second = self._table.type_of(one), self._table.type_of(other)
        orders = {first.date_order, second.date_order}
        is_readable = None not in orders or "ymd" in orders or first.date_format is not None
        return first.kind == second.kind == "date" and is_readable

    def _equal_cells(self, one: str, other: str) -> Values:
        """Two cells are equal if they read the same, or are the same truth value, or the same number and not codes."""
        self._calculator.require_alike(one, other)
        first, second = self._keys(one), self._keys(other)
        unknown = (first[:, 0] == "") | (second[:, 0] == "")
        return np.where(unknown, np.nan, (first == second).any(axis=1))

    def _keys(self, name: str) -> Any:
        """Return ``[rows, 2]`` strings: each cell's folded text, or nothing if it is missing, and its number."""
        kind, marks, column = self._table.type_of(name), self._missing_marks(name), self._table.column(name)
        stored = set() if column.stored is None else set(column.cells[~np.isnan(column.stored)].tolist())

        def text_of(cell: str) -> str:
            return "" if (key := folded(cell)) in marks else key

        def number_of(cell: str) -> str:
            if (kind.decimal == "." or "." not in cell) and _IS_SHORTEST(cell):
                return cell
            if kind.kind == "truth" and cell.casefold() in TRUTH:
                return str(int(TRUTH[cell.casefold()]))
            if kind.kind == "code" or not (numeral := Numeral.parse(cell)):
                return folded(cell)
            decimal = "." if cell in stored else kind.decimal
            if kind.kind != "number" and (numeral.is_ambiguous or decimal not in {None, *numeral.readings}):
                return cell
            return _shortest(number_text(cell, decimal))

        return np.stack([self._table.convert(name, read, dtype=object) for read in (text_of, number_of)], axis=1)


def _date_test(text: str, kind: ColumnType) -> Callable[[str], bool] | None:
    """Return the test of whether a cell is the date ``text``, or ``None`` if only the same text can equal it."""
    orders = date_orders(text)
    if not kind.date_format and (not orders or (orders != {"ymd"} and kind.date_order is None)):
        return None
    precision = min(date_precision(text, kind.date_format), kind.precision or "zone", key=PRECISIONS.index)
    read = functools.cache(lambda date: read_date(date, kind.date_order, kind.date_format, precision))

    def is_date(cell: str) -> bool:
        return bool(date_orders(cell) or (kind.date_format and formatted_date(cell, kind.date_format)))

    return (lambda cell: is_date(cell) and read(cell) == read(text)) if is_date(text) else None


def _spelling_test(text: str, kind: ColumnType) -> Callable[[str], bool] | None:
    """Return the test of whether a cell is the truth value or the time ``text``, if the column holds such things."""
    # A single letter may as well be a category, such as F for female.
    if kind.kind in {"truth", "number"} and text in TRUTH and len(text) > 1:
        return lambda cell: TRUTH.get(cell.casefold()) == TRUTH[text]
    if kind.unit in {CLOCK, DAYS} and (time := Numeral.parse(text)) and time.unit:
        return lambda cell: (numeral := Numeral.parse(cell)) is not None and numeral.readings == time.readings
    return None


def _and(a: Values, b: Values) -> Values:
    return np.where((a == 0) | (b == 0), 0, np.minimum(a, b))


def _or(a: Values, b: Values) -> Values:
    return np.where((a == 1) | (b == 1), 1, np.maximum(a, b))


def _shortest(number: str) -> str:
    """Write a number with no exponent and no needless zero, so that ``12.0`` reads as the code ``12`` does."""
    text = format(Decimal(number), "f")
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return "0" if text == "-0" else text

"""The value of a condition on each row of a table.

Truth values are float64 arrays, with NaN for unknown, and combine as in Kleene's logic.
"""

import ast
import functools
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import regex

from nsai.errors import UserError
from nsai.io.cells import SECONDS_PER_DAY, Numeral, date_orders, folded, formatted_date, number_text, read_date
from nsai.io.columns import ColumnType, Table, Values

MATCH_SECONDS = 2.0

_EXACT_FLOATS = 2**53
_IS_SHORTEST = re.compile(r"(?:0|-?[1-9]\d*)(?:\.\d*[1-9])?", re.ASCII).fullmatch
_OPERATIONS: dict[type | str, Any] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Mod: np.mod},
    **{ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive, "min": np.minimum, "max": np.maximum},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal, "abs": np.abs},
}


class _Quantity(NamedTuple):
    """The value of an arithmetic expression: numbers, or dates as seconds since 1970."""

    values: Values | np.float64
    is_date: bool = False


class _MisusedDateError(Exception):
    """A date stands where only a number makes sense, or the other way round."""


class Evaluator:
    """Interprets conditions on a table whose types are settled.

    Args:
        table: The rows.
        named_texts: For each folded column name, the folded texts that the rules compare it with. A mark for a missing
            value is a category like any other in a column where the rules ask for it, as in ``region == "NA"``.
    """

    def __init__(self, table: Table, named_texts: Mapping[str, Collection[str]] | None = None) -> None:
        self._table, self._named_texts = table, named_texts or {}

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
            case ast.Name(id=one), ast.Eq() | ast.NotEq(), ast.Name(id=other) if not self._are_dates(one, other):
                same = self._equal_cells(one, other)
            case _:
                return self._compared_quantities(left, op, right)
        return same if isinstance(op, ast.Eq) else 1 - same

    # Text and codes.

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
        """Compare as text. A date equals any way of writing it, and so does a number that was not stored as text."""
        kind, wanted, marks = self._table.type_of(name), folded(text), self._missing_marks(name)
        equals_date = _date_test(text.strip(), kind) if kind.kind == "date" else None

        def equals(cell: str) -> float:
            if (key := folded(cell)) == wanted:
                return 1
            return np.nan if key in marks else equals_date is not None and equals_date(cell)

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
        """Two cells are equal if they read the same, or if they are the same number and neither is a code."""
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
            if kind.kind == "code" or not (numeral := Numeral.parse(cell)):
                return folded(cell)
            decimal = "." if cell in stored else kind.decimal
            if kind.kind != "number" and (numeral.is_ambiguous or decimal not in {None, *numeral.readings}):
                return cell
            return _shortest(number_text(cell, decimal))

        return np.stack([self._table.convert(name, read, dtype=object) for read in (text_of, number_of)], axis=1)

    # Numbers and dates.

    def _compared_quantities(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Values:
        try:
            with np.errstate(all="ignore"):
                # The side that is surely a date says that a column on the other side is one too.
                as_date = self._is_date(left) or self._is_date(right)
                a, b = self._quantity(left, as_date), self._quantity(right, as_date)
            if a.is_date != b.is_date:
                raise _MisusedDateError
        except _MisusedDateError:
            return self._unknown_or_refused(ast.Compare(left, [op], [right]))
        compare, is_unknown = _OPERATIONS[type(op)], np.isnan(a.values) | np.isnan(b.values)
        outcome = np.full(len(self._table), np.nan)
        np.copyto(outcome, compare(a.values, b.values), where=~is_unknown)
        if _is_plain(left) and _is_plain(right) and np.any(too_long := np.abs(b.values) >= _EXACT_FLOATS):
            rows = np.flatnonzero((a.values == b.values) & too_long & np.isfinite(b.values))
            if len(rows):
                outcome[rows] = compare(self._exact(left, rows), self._exact(right, rows))
        return outcome

    def _exact(self, node: ast.expr, rows: Any) -> Any:
        """Return a column's or a constant's values in these rows with all their digits."""
        if isinstance(node, ast.Constant):
            return np.full(len(rows), Decimal(str(node.value)), dtype=object)
        assert isinstance(node, ast.Name)
        kind = self._table.type_of(node.id)
        cells = self._table.text(node.id, rows)
        return np.array([Decimal(number_text(cell, "." if "e+" in cell else kind.decimal)) for cell in cells])

    def _is_date(self, node: ast.expr) -> bool:
        match node:
            case ast.Constant(value=value):
                return isinstance(value, datetime)
            case ast.Name(id=name):
                return self._table.type_of(name).kind == "date"
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._is_date(left) or self._is_date(right)
            case ast.BinOp(left=left, op=ast.Sub(), right=right):
                return self._is_date(left) and not self._is_date(right)
            case ast.Call(func=ast.Name(id="min" | "max"), args=arguments):
                return any(map(self._is_date, arguments))
        return False

    def _quantity(self, node: ast.expr, as_date: bool = False) -> _Quantity:
        match node:
            case ast.Constant(value=datetime() as moment):
                return _Quantity(np.float64(moment.timestamp()), is_date=True)
            case ast.Constant(value=int() | float() as number):
                return _Quantity(np.float64(number))
            case ast.Name(id=name) if as_date or self._is_date(node):
                return _Quantity(self._table.seconds(name), is_date=True)
            case ast.Name(id=name):
                return _Quantity(self._table.numbers(name))
            case ast.BinOp(left=left, op=binary, right=right):
                return _arithmetic(self._quantity(left), binary, self._quantity(right))
            case ast.Call(func=ast.Name(id="min" | "max" as function), args=arguments):
                parts = [self._quantity(argument, as_date or self._is_date(node)) for argument in arguments]
                if len({part.is_date for part in parts}) > 1:
                    raise _MisusedDateError
                return _Quantity(functools.reduce(_OPERATIONS[function], [p.values for p in parts]), parts[0].is_date)
        assert isinstance(node, ast.UnaryOp | ast.Call)
        operation, operand = (type(node.op), node.operand) if isinstance(node, ast.UnaryOp) else ("abs", node.args[0])
        if (inner := self._quantity(operand)).is_date:
            raise _MisusedDateError
        return _Quantity(_OPERATIONS[operation](inner.values))

    def _unknown_or_refused(self, comparison: ast.Compare) -> Values:
        """A column with no values has no type, and might have been the date that would make sense here."""
        names = [node.id for node in ast.walk(comparison) if isinstance(node, ast.Name)]
        if any(self._table.is_missing(name).all() for name in names):
            return np.full(len(self._table), np.nan)
        dates = [name for name in names if self._table.type_of(name).kind == "date"]
        raise UserError(
            f"{self._table.origin}: a condition on {', '.join(map(repr, dict.fromkeys(dates or names)))} mixes dates "
            "with numbers. Compare a date with a date, as in `due < '2024-12-31'`. A difference of two dates is a "
            "number of days, and days can be added to a date."
        )


def _date_test(text: str, kind: ColumnType) -> Callable[[str], bool] | None:
    """Return the test of whether a cell is the date ``text``, or ``None`` if only the same text can equal it."""
    orders = date_orders(text)
    if not kind.date_format and (not orders or (orders != {"ymd"} and kind.date_order is None)):
        return None
    read = functools.cache(lambda date: read_date(date, kind.date_order, kind.date_format))

    def is_date(cell: str) -> bool:
        return bool(date_orders(cell) or (kind.date_format and formatted_date(cell, kind.date_format)))

    return (lambda cell: is_date(cell) and read(cell) == read(text)) if is_date(text) else None


def _arithmetic(a: _Quantity, op: ast.operator, b: _Quantity) -> _Quantity:
    """Beside a date, a number counts days."""
    match a.is_date, op, b.is_date:
        case False, _, False:
            return _Quantity(_OPERATIONS[type(op)](a.values, b.values))
        case True, ast.Sub(), True:
            return _Quantity((a.values - b.values) / SECONDS_PER_DAY)
        case True, ast.Add() | ast.Sub(), False:
            return _Quantity(_OPERATIONS[type(op)](a.values, b.values * SECONDS_PER_DAY), is_date=True)
        case False, ast.Add(), True:
            return _arithmetic(b, op, a)
    raise _MisusedDateError


def _and(a: Values, b: Values) -> Values:
    return np.where((a == 0) | (b == 0), 0, np.minimum(a, b))


def _or(a: Values, b: Values) -> Values:
    return np.where((a == 1) | (b == 1), 1, np.maximum(a, b))


def _is_plain(node: ast.expr) -> bool:
    return isinstance(node, ast.Name | ast.Constant)


def _shortest(number: str) -> str:
    """Write a number with no exponent and no needless zero, so that ``12.0`` reads as the code ``12`` does."""
    text = format(Decimal(number), "f")
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return "0" if text == "-0" else text

"""Comparisons of numbers and dates in conditions, and the arithmetic inside them.

In float64, 0.7 + 0.1 is not 0.8. So each value carries a bound on its rounding error, and two sides that differ by no
more than their bounds are equal, unless plain numbers are being ordered.
Such rows are worked out again in decimals if a number is too long for a float.
"""

import ast
import decimal
import functools
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from nsai.errors import UserError
from nsai.io.cells import (
    CLOCK,
    DAYS,
    PRECISIONS,
    SECONDS_PER_DAY,
    Precision,
    are_alike,
    date_precision,
    folded,
    number_text,
    read_date,
)
from nsai.io.columns import Table, Values

_EPSILON = float(np.finfo(np.float64).eps)
_LONG = 2**49  # from here on, a few roundings could hide a difference of 1
_DECIMALS = decimal.Context(prec=200, traps=[])  # a division by zero gives what it gives with floats
_DATE = "date"
_OPERATIONS: dict[type | str, Any] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Mod: np.mod},
    **{ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive, "min": np.minimum, "max": np.maximum},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal, "abs": np.abs},
}


class _Quantity(NamedTuple):
    """The value of an arithmetic expression."""

    values: Any  # [rows] or one number; a date is its seconds since 1970
    unit: str | None  # a `Numeral.unit`, or `_DATE`; None where any unit would do, as for 0 or a product
    error: Any = None  # the bound on its rounding error; None for a cell or a constant, until it is needed

    def bound(self) -> Any:
        """Return the bound on the rounding error."""
        return abs(self.values) * _EPSILON if self.error is None else self.error


class _MismatchError(Exception):
    """Two things that cannot be compared or added. Its arguments are their units."""


class Calculator:
    """Compares arithmetic expressions on the rows of a table whose types are settled."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Values:
        """Return ``[rows]``, the value of a comparison, with NaN for unknown."""
        compare, comparison = _OPERATIONS[type(op)], ast.Compare(left, [op], [right])
        with np.errstate(all="ignore"):
            try:
                precision = self._precision(left, right)
                a, b = self._quantity(left, precision), self._quantity(right, precision)
                unit = _common_unit(a.unit, b.unit)
            except _MismatchError as mismatch:
                return self._unknown_or_refused(_columns(comparison), *mismatch.args)
            outcome = np.full(len(self._table), np.nan)
            np.copyto(outcome, compare(a.values, b.values), where=~(np.isnan(a.values) | np.isnan(b.values)))
            # With no arithmetic, only the digits that a float drops can make two sides seem equal.
            error = 0 if a.error is None and b.error is None else a.bound() + b.bound()
            gap = abs(a.values - b.values)
            rows = np.flatnonzero(np.broadcast_to(np.isfinite(gap) & ~(gap > error), outcome.shape))
        # A threshold on plain measurements is applied as other software applies it, which may have made the labels.
        if unit or isinstance(op, ast.Eq | ast.NotEq):
            outcome[rows] = compare(0, 0)
        if len(rows) and not any(map(self._is_date, ast.walk(comparison))):
            is_long = ~(np.broadcast_to(error, outcome.shape)[rows] < _LONG * _EPSILON)
            for name in _columns(comparison):
                is_long |= abs(self._table.numbers(name)[rows]) >= _LONG
            if len(rows := rows[is_long]):
                with decimal.localcontext(_DECIMALS):
                    outcome[rows] = compare(self._exact(left, rows), self._exact(right, rows))
        return outcome

    def require_alike(self, one: str, other: str) -> None:
        """Refuse to compare two columns that are in different currencies."""
        first, second = self._table.type_of(one), self._table.type_of(other)
        if first.kind == second.kind == "number" and not are_alike(_share(first.unit), _share(second.unit)):
            self._unknown_or_refused([one, other], first.unit, second.unit)

    def _quantity(self, node: ast.expr, precision: Precision | None = None) -> _Quantity:
        """Evaluate an expression. With a ``precision``, a column in it is read as dates, and no more finely."""
        match node:
            case ast.Constant(value=datetime(), kind=str() as text):
                return _Quantity(np.float64(read_date(text, precision=precision or "zone").timestamp()), _DATE)
            case ast.Constant(value=int() | float() as number, kind=unit):
                return _Quantity(np.float64(number), _share(unit or "") if number else None)
            case ast.Name(id=name) if precision or self._is_date(node):
                return _Quantity(self._table.seconds(name, precision or "zone"), _DATE)
            case ast.Name(id=name):
                kind = self._table.type_of(name)
                return _Quantity(self._table.numbers(name), None if kind.kind == "empty" else _share(kind.unit))
            case ast.BinOp(left=ast.Name(id=one), op=ast.Sub(), right=ast.Name(id=other)) if all(
                self._table.type_of(name).has_compact_dates for name in (one, other)
            ):
                return _Quantity(_days(self._table.numbers(one)) - _days(self._table.numbers(other)), DAYS)
            case ast.BinOp(left=left, op=binary, right=right) if self._is_date(node):
                fine: Precision = (
                    "zone" if precision == "zone" else "time"
                )  # the sum is cut to a day, and not its parts
                a, b = (self._quantity(side, fine if self._is_date(side) else None) for side in (left, right))
                total = _arithmetic(a, binary, b)
                return total._replace(values=_start_of(total.values, precision))
            case ast.BinOp(left=left, op=binary, right=right):
                own = self._precision(left, right)
                a, b = (self._quantity(side, own if self._is_date(side) else None) for side in (left, right))
                return _arithmetic(a, binary, b)
            case ast.Call(func=ast.Name(id="min" | "max" as function), args=arguments):
                parts = [self._quantity(argument, precision or self._precision(node)) for argument in arguments]
                return _Quantity(
                    functools.reduce(_OPERATIONS[function], [part.values for part in parts]),
                    functools.reduce(_common_unit, [part.unit for part in parts]),
                    functools.reduce(np.maximum, [part.bound() for part in parts]),
                )
        operation, operand = _unary(node)
        if (inner := self._quantity(operand)).unit == _DATE:
            raise _MismatchError(_DATE, "")
        return inner._replace(values=operation(inner.values))

    def _exact(self, node: ast.expr, rows: Any) -> Any:
        """Evaluate an expression on these rows with all its digits, as an array of ``Decimal``."""
        match node:
            case ast.Constant(value=value):
                return np.full(len(rows), Decimal(str(value)), dtype=object)
            case ast.Name(id=name):
                mark, numbers = self._table.type_of(name).decimal, self._table.numbers(name)[rows].tolist()
                cells = zip(self._table.text(name, rows), numbers, strict=True)
                return np.array([_with_all_digits(cell, number, mark) for cell, number in cells])
            case ast.BinOp(left=left, op=op, right=right):
                a, b = self._exact(left, rows), self._exact(right, rows)
                # A Decimal's remainder has the sign of the dividend, and a float's that of the divisor.
                return (a % b + b) % b if isinstance(op, ast.Mod) else _OPERATIONS[type(op)](a, b)
            case ast.Call(func=ast.Name(id="min" | "max" as function), args=arguments):
                return functools.reduce(_OPERATIONS[function], [self._exact(part, rows) for part in arguments])
        operation, operand = _unary(node)
        return operation(self._exact(operand, rows))

    def _is_date(self, node: ast.AST) -> bool:
        return self._precision(node) is not None

    def _precision(self, *nodes: ast.AST) -> Precision | None:
        """Return the least precision of the expressions that are dates, or ``None`` if none is."""
        return min(filter(None, map(self._own_precision, nodes)), key=PRECISIONS.index, default=None)

    def _own_precision(self, node: ast.AST) -> Precision | None:
        match node:
            case ast.Constant(value=datetime(), kind=str() as text):
                return date_precision(text)
            case ast.Name(id=name) if folded(name) in self._table.types and self._table.type_of(name).kind == "date":
                return self._table.type_of(name).precision
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._shifted(self._precision(left, right), node)
            case ast.BinOp(left=left, op=ast.Sub(), right=right) if not self._is_date(right):
                return self._shifted(self._precision(left), node)
            case ast.Call(func=ast.Name(id="min" | "max"), args=arguments):
                return self._precision(*arguments)
        return None

    def _shifted(self, precision: Precision | None, total: ast.BinOp) -> Precision | None:
        """A day plus a time of day, or plus part of a day, is a time."""
        for side in (total.left, total.right) if precision in {"month", "day"} else ():
            match side:
                case ast.Name(id=name) if self._table.type_of(name).unit == CLOCK:
                    return "time"
                case ast.Constant(value=float() as days) if not days.is_integer():
                    return "time"
        return precision

    def _unknown_or_refused(self, names: list[str], unit: str | None, other: str | None) -> Values:
        """A column with no values has no type, and might have been the one that would make sense here."""
        if any(self._table.is_missing(name).all() for name in names):
            return np.full(len(self._table), np.nan)
        if _DATE in {unit, other}:
            names = [name for name in names if self._table.type_of(name).kind == "date"] or names
            fault = (
                "mixes dates with numbers. Compare a date with a date, as in `due < '2024-12-31'`. A difference of two "
                "dates is a number of days, and days can be added to a date."
            )
        elif CLOCK in {unit, other}:
            fault = "mixes times with numbers. Compare a time with a time, as in `end - start > '8:00'`."
        else:
            fault = f"mixes {unit} with {other}. Convert one of them, as in `price * 1.1`."
        raise UserError(f"{self._table.origin}: a condition on {', '.join(map(repr, dict.fromkeys(names)))} {fault}")


def _columns(node: ast.AST) -> list[str]:
    functions = {call.func for call in ast.walk(node) if isinstance(call, ast.Call)}
    return [name.id for name in ast.walk(node) if isinstance(name, ast.Name) and name not in functions]


def _unary(node: ast.expr) -> tuple[Any, ast.expr]:
    """Return the operation and the operand of ``-x``, ``+x`` or ``abs(x)``."""
    assert isinstance(node, ast.UnaryOp | ast.Call)
    return (_OPERATIONS[type(node.op)], node.operand) if isinstance(node, ast.UnaryOp) else (np.abs, node.args[0])


def _share(unit: str) -> str:
    """A percentage has become a plain number."""
    return "" if unit == "%" else unit


def _common_unit(unit: str | None, other: str | None) -> str | None:
    """Return the unit of two quantities that are compared or added. A plain number is no time, and no date."""
    units = {unit, other}
    if (_DATE in units and len(units) > 1) or units == {CLOCK, ""} or not are_alike(unit or "", other or ""):
        raise _MismatchError(unit, other)
    return unit or other or (None if None in units else "")


def _arithmetic(a: _Quantity, op: ast.operator, b: _Quantity) -> _Quantity:
    """Beside a date, a number counts days."""
    day = _Quantity(np.float64(SECONDS_PER_DAY), None)
    match a.unit == _DATE, op, b.unit == _DATE:
        case False, ast.Add() | ast.Sub(), False:
            return _computed(a, op, b, _common_unit(a.unit, b.unit))
        case False, _, False:
            return _computed(a, op, b, None)
        case True, ast.Sub(), True:
            return _computed(_computed(a, op, b, None), ast.Div(), day, DAYS)
        case True, ast.Add() | ast.Sub(), False:
            return _computed(a, op, _computed(b, ast.Mult(), day, None), _DATE)
        case False, ast.Add(), True:
            return _arithmetic(b, op, a)
    raise _MismatchError(a.unit, b.unit)


def _computed(a: _Quantity, op: ast.operator, b: _Quantity, unit: str | None) -> _Quantity:
    """Apply an operator, and carry the operands' errors through it to first order."""
    values = _OPERATIONS[type(op)](a.values, b.values)
    match op:
        case ast.Mult():
            error = a.bound() * abs(b.values) + b.bound() * abs(a.values)
        case ast.Div():
            error = (a.bound() + b.bound() * abs(values)) / abs(b.values)
        case ast.Pow():
            relative = abs(b.values / a.values) * a.bound() + abs(np.log(abs(a.values))) * b.bound()
            error = np.where(a.values == 0, 0, abs(values) * relative)
        case ast.Mod():
            error = a.bound() + b.bound() * abs(a.values / b.values)
            values = np.where(abs(b.values - values) <= error, 0, values)  # 0.15 % 0.05 falls just short of 0.05
            error = np.where(abs(a.values) < _LONG, error, np.inf)
        case _:
            error = a.bound() + b.bound()
    return _Quantity(values, unit, error + abs(values) * _EPSILON)


def _with_all_digits(cell: str, number: float, mark: Any) -> Decimal:
    """Only a long integer has more digits in its cell than in its float."""
    if _LONG <= abs(number) < np.inf and "e" not in cell.lower():
        return Decimal(number_text(cell, mark))
    return Decimal(repr(number))


def _start_of(seconds: Any, precision: Precision | None) -> Any:
    """Return the start of each moment's month or day, or the moment itself if the precision is finer."""
    if precision not in {"month", "day"}:
        return seconds
    periods = np.round(seconds).astype("datetime64[s]").astype(f"datetime64[{precision[0].upper()}]")
    return np.where(np.isfinite(seconds), periods.astype("datetime64[s]").astype(np.float64), seconds)


def _days(numbers: Values) -> Values:
    """Return the days since 1970 of numbers such as 20250131."""
    months = np.nan_to_num((numbers // 10_000 - 1970) * 12 + numbers // 100 % 100 - 1).astype(np.int64)
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.float64) + numbers % 100 - 1

"""Settling one type for each column of a table, from all of its values.

A `_Survey` only counts what it sees, so its outcome does not depend on the order of the rows, or on where a chunk
ends. Nothing here opens a file.
"""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, cast

import numpy as np

from nsai.errors import require
from nsai.io.cells import (
    CLOCK,
    DAYS,
    INFINITIES,
    MISSING,
    MISSING_TEXT,
    PRECISIONS,
    TRUTH,
    DateOrder,
    DecimalMark,
    Numeral,
    Precision,
    date_orders,
    date_precision,
    formatted_date,
)
from nsai.io.columns import Column, ColumnType, Conventions, Kind, Table

_NUMERIC_SHARE = 0.9  # of the cells that are not missing; below 1, so that one typo is an error and not a new type
_POINT_CURRENCIES = {"$", "£", "¥", "₹"}
# A code has a leading zero, more digits than a float holds, or an E between whole numbers.
_IS_CODE = re.compile(r"0\d+|\d{16,}|\d+[eE]\d{1,3}").fullmatch
_STARTS_WITH_TENS = re.compile(r"-?[1-9]\d").match
_HAS_DIGIT = re.compile(r"\d").search
_MONTH_SHAPES = {
    form.format(mark, month) for form in ("1111{}{}", "{1}{0}1111") for mark in "-/" for month in ("01", "11")
}
_IS_COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])").fullmatch
_SALES_REGIONS = {"EMEA", "APAC", "LATAM", "APJ", "ANZ", "MEA", "MENA", "EU"}


def settle_types(
    chunks: Iterable[Table],
    names: Collection[str],
    read_as_text: Collection[str] = (),
    trained: Mapping[str, ColumnType] | None = None,
) -> dict[str, ColumnType]:
    """Settle the types of a table's columns.

    Args:
        chunks: The whole table, in any number of parts.
        names: The folded names of the columns to settle. Those that the table lacks are left out.
        read_as_text: Those of them that are used as text, and so have no say on another column's decimal mark.
        trained: The types of a model's training table. A column keeps its kind from there, and its way of writing
            numbers and dates unless this table clearly has another.

    Returns:
        The type of each column, by its folded name.
    """
    surveys, conventions = _surveyed(chunks, names)
    trained = {name: kind for name, kind in (trained or {}).items() if name in surveys and kind.kind != "empty"}
    marks_kept = all(_agree(surveys[name].decimal, kind.decimal) for name, kind in trained.items())
    orders_kept = all(_agree(surveys[name].date_order, kind.date_order) for name, kind in trained.items())
    used_marks = _marks(survey for name, survey in surveys.items() if name not in read_as_text)
    all_marks = functools.cache(lambda: _marks(_surveyed(conventions.all_columns(), None)[0].values()))

    types = {}
    for name, survey in surveys.items():
        base = trained.get(name) or ColumnType(survey.kind, survey.missing, has_compact_dates=True)
        require(
            not (base.reaches_ten and not base.unit and survey.unit == "%"),
            f"The column {name!r} has percentages, and the model was trained on plain numbers of 10 and more. "
            "Write it as the training table did, without %.",
        )
        decimal = conventions.decimal or survey.decimal or (base.decimal if marks_kept else None)
        order = survey.date_order or (base.date_order if orders_kept else None)
        types[name] = dataclasses.replace(
            base,
            decimal=decimal or _decimal_by_context(survey, conventions.delimiter, used_marks, all_marks),
            unit=base.unit or survey.unit,
            precision=max(filter(None, [*survey.precisions, base.precision]), key=PRECISIONS.index, default=None),
            reaches_ten=base.reaches_ten if name in trained else survey.reaches_ten,
            has_compact_dates=base.has_compact_dates and survey.has_compact_dates,
            date_order=order or ((conventions.shown_order or "ymd") if survey.orders.keys() == {"ymd"} else None),
            date_format=conventions.date_format or base.date_format,
        )
    return types


class _Survey:
    """Counts the kinds of cell in one column."""

    def __init__(self, date_format: str | None) -> None:
        self.forms: Counter[str] = Counter()
        self.marks: Counter[str] = Counter()  # of the numbers that fit only one decimal mark
        self.ambiguous_marks: set[str] = set()  # the points and commas that may as well group thousands
        self.whole_digits: set[int] = set()  # the lengths of the numbers that have no mark at all
        self.reaches_ten = False
        self.units: Counter[str] = Counter()
        self.orders: Counter[str] = Counter()
        self.precisions: set[Precision] = set()
        self._capitals: set[str] = set()  # the words that may be codes of countries or regions
        self._date_format = date_format

    def add(self, column: Column) -> None:
        """Count a further part of the column."""
        cells, counts = column.cells.tolist(), np.bincount(column.codes, minlength=len(column.cells))
        shapes = cells if self._date_format else _shapes(cells)
        places = {shape: place for place, shape in enumerate(dict.fromkeys(shapes))}
        place_of_cell = np.fromiter(map(places.__getitem__, shapes), dtype=np.intp, count=len(shapes))
        stored = np.bincount(place_of_cell, counts * ~np.isnan(column.stored_or_nan())).astype(int).tolist()
        totals = np.bincount(place_of_cell, counts).astype(int).tolist()
        for (shape, place), total, stored_count in zip(places.items(), totals, stored, strict=True):
            if self._date_format and formatted_date(shape, self._date_format):
                self.forms["date"] += total
                self.orders["ymd"] += total
                self.precisions.add(date_precision(shape, self._date_format))
                continue
            self.reaches_ten = self.reaches_ten or bool(_STARTS_WITH_TENS(shape))
            self.forms["code"] += total * bool(_IS_CODE(shape))
            self.forms["number"] += stored_count  # which says nothing about how the text beside it is written
            if stored_count and (numeral := Numeral.parse(shape)) and numeral.unit:
                self.units[numeral.unit] += stored_count
            if shape == "11111111" and all(map(_IS_COMPACT_DATE, column.cells[place_of_cell == place])):
                self.forms["compact_date"] += total
            if shape in _MONTH_SHAPES:  # 2024-25 has the shape of a month, and is none
                are_months = all(map(date_orders, column.cells[place_of_cell == place]))
                self.forms["month" if are_months else "not_month"] += total
                self.precisions.add("month")
                self.orders["ymd"] += total
            elif total > stored_count and self._add_text(shape, total - stored_count):
                for cell in np.flatnonzero(place_of_cell == place).tolist():
                    orders = date_orders(cells[cell])
                    self.orders[orders.pop() if len(orders) == 1 else "either"] += int(counts[cell])

    def _add_text(self, shape: str, count: int) -> bool:
        """Count the cells of one shape. Returns whether they are dates whose order only their digits can show."""
        word, has_digit = shape.casefold(), _HAS_DIGIT(shape)
        if word in MISSING or word in INFINITIES:
            self.forms["missing" if word in MISSING_TEXT else "none"] += count
        elif (has_digit or "-" in shape) and (numeral := Numeral.parse(shape)):
            self._add_number(shape, numeral, count)
        elif not has_digit:
            self.forms["truth" if word in TRUTH else "word"] += count
            if (len(shape) == 2 and shape.isupper()) or shape in _SALES_REGIONS:
                self._capitals.add(shape)
        elif orders := date_orders(shape):
            self.forms["date"] += count
            self.precisions.add(date_precision(shape))
            if orders != {"ymd"}:
                return True
            self.orders["ymd"] += count
        else:
            self.forms["word_with_digit"] += count
        return False

    def _add_number(self, shape: str, numeral: Numeral, count: int) -> None:
        self.forms["number"] += count
        if numeral.unit:
            self.units[numeral.unit] += count
        if numeral.is_ambiguous:
            self.ambiguous_marks.add("," if "," in shape else ".")
        elif len(numeral.readings) == 1:
            self.marks[next(iter(numeral.readings))] += count
        else:
            self.whole_digits.add(sum(map(str.isdecimal, shape)))

    @property
    def kind(self) -> Kind:
        """What the column holds."""
        if not self._values:
            return "text" if self.forms["none"] else "empty"
        if 2 * (self.forms["date"] + (0 if self.forms["not_month"] else self.forms["month"])) > self._values:
            return "date"
        if self.is_numeric:
            return "code" if self.forms["code"] and not self.marks else "number"
        if self.forms["truth"] == self._values:
            return "truth"
        # Beside 1.2.3 or A17, the cell 1.10 is a name too.
        return "code" if self.forms["code"] or (self.forms["number"] and self.forms["word_with_digit"]) else "text"

    @property
    def is_numeric(self) -> bool:
        """Whether nearly all its values are numbers."""
        return self.forms["number"] > _NUMERIC_SHARE * self._values

    @property
    def missing(self) -> tuple[str, ...]:
        """What stands for a missing value in it. Among the codes of other places, NA is Namibia or North America."""
        if self.is_numeric or self.kind in {"date", "truth"}:
            return tuple(sorted(MISSING))
        is_place = len(self._capitals - {"OK"}) > 1 or self._capitals & _SALES_REGIONS
        return tuple(sorted(MISSING_TEXT - {"na"} if is_place else MISSING_TEXT))

    @property
    def decimal(self) -> DecimalMark | None:
        """The decimal mark that its own numbers show."""
        return cast(DecimalMark | None, _commonest(self.marks))

    @property
    def unit(self) -> str:
        """The unit of its numbers. Python writes a duration with ``days`` only if it is that long."""
        return DAYS if self.units[DAYS] else _commonest(self.units) or ""

    @property
    def has_compact_dates(self) -> bool:
        """Whether all its values look like ``20250131``."""
        return self.forms["compact_date"] == self._values

    @property
    def date_order(self) -> DateOrder | None:
        """Whether its own dates show the day or the month to come first."""
        return cast(DateOrder | None, _commonest({order: self.orders[order] for order in ("dmy", "mdy")}))

    @property
    def _values(self) -> int:
        forms = "number", "date", "month", "not_month", "truth", "word", "word_with_digit"
        return sum(self.forms[form] for form in forms)


def _shapes(cells: list[str]) -> list[str]:
    """Replace each digit by 1, except a zero that starts a run of digits. A million numbers have a dozen shapes."""
    text = np.frombuffer("\0".join(cells).encode(), dtype=np.uint8).copy()
    is_digit = (text >= ord("0")) & (text <= ord("9"))
    follows_digit = np.concatenate([[False], is_digit])[:-1]
    text[is_digit & (follows_digit | (text != ord("0")))] = ord("1")
    shapes = text.tobytes().decode().split("\0")
    return shapes if len(shapes) == len(cells) else cells  # a cell may itself hold a NUL


def _surveyed(chunks: Iterable[Table], names: Collection[str] | None) -> tuple[dict[str, _Survey], Conventions]:
    surveys: dict[str, _Survey] = {}
    conventions = Conventions()
    for chunk in chunks:
        conventions = chunk.conventions
        for name, column in chunk.columns.items():
            if names is None or name in names:
                surveys.setdefault(name, _Survey(conventions.date_format)).add(column)
    return surveys, conventions


def _decimal_by_context(
    survey: _Survey, delimiter: str | None, used_marks: set[str], all_marks: Callable[[], set[str]]
) -> DecimalMark | None:
    """Settle the decimal mark of a column in which every number with a mark looks like ``1,234`` or ``1.234``.

    The other columns that are used as numbers may settle it. A column that is not used may hold anything, such as the
    list ``1,2``, so it can only confirm what the delimiter suggests, or raise a doubt.

    Returns:
        The mark, or ``None`` if such cells are to be refused.
    """
    if not survey.ambiguous_marks or len(survey.ambiguous_marks) > 1:
        return None
    has_currency = survey.unit not in {"", "%", CLOCK, DAYS}
    longest_whole = max(survey.whole_digits, default=0)
    # Beside 980, or a whole amount of money, 52.000 is hardly a number that was written with three decimals.
    looks_grouped = longest_whole == 3 or (has_currency and delimiter == ";" and longest_whole in {1, 2})
    if survey.unit in _POINT_CURRENCIES and not (looks_grouped and "." in survey.ambiguous_marks):
        return "."
    if "," in used_marks:
        return "," if len(used_marks) == 1 and delimiter not in {",", None} else None
    if used_marks:
        return "."
    if "," in survey.ambiguous_marks:
        groups = (delimiter == "," and longest_whole <= 3) or (delimiter != ";" and looks_grouped)
        return "." if (groups and "," not in all_marks()) or (delimiter == "," and all_marks() == {"."}) else None
    if not has_currency and (delimiter == "," or longest_whole > 3 or all_marks() == {"."}):
        return "."
    if looks_grouped:
        return "," if delimiter == ";" and "." not in all_marks() else None
    return None if has_currency or delimiter == ";" or "," in all_marks() else "."


def _marks(surveys: Iterable[_Survey]) -> set[str]:
    return {survey.decimal for survey in surveys if survey.decimal and survey.is_numeric}


def _commonest(counts: Mapping[str, int]) -> str | None:
    return max((name for name in counts if counts[name]), key=lambda name: (counts[name], name), default=None)


def _agree(found: Any, trained: Any) -> bool:
    return found is None or trained in {None, found}

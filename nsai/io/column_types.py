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

from nsai.io.cells import MISSING, MISSING_TEXT, TRUTH, DateOrder, DecimalMark, Numeral, date_orders, formatted_date
from nsai.io.columns import Column, ColumnType, Conventions, Kind, Table

_NUMERIC_SHARE = 0.9  # of the cells that are not missing; below 1, so that one typo is an error and not a new type
_POINT_CURRENCIES = {"$", "£", "¥", "₹"}
# A code has a leading zero, more digits than a float holds, or an E between whole numbers.
_IS_CODE = re.compile(r"0\d+|\d{16,}|\d+[eE]\d{1,3}").fullmatch
_HAS_DIGIT = re.compile(r"\d").search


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
        base = trained.get(name) or ColumnType(survey.kind, survey.missing)
        decimal = conventions.decimal or survey.decimal or (base.decimal if marks_kept else None)
        order = survey.date_order or (base.date_order if orders_kept else None)
        types[name] = dataclasses.replace(
            base,
            decimal=decimal or _decimal_by_context(survey, conventions.delimiter, used_marks, all_marks),
            currency=base.currency or survey.currency,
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
        self.currencies: Counter[str] = Counter()
        self.orders: Counter[str] = Counter()
        self._letter_pairs: set[str] = set()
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
                continue
            self.forms["code"] += total * bool(_IS_CODE(shape))
            self.forms["number"] += stored_count  # which says nothing about how the text beside it is written
            if total > stored_count and self._add_text(shape, total - stored_count):
                for cell in np.flatnonzero(place_of_cell == place).tolist():
                    orders = date_orders(cells[cell])
                    self.orders[orders.pop() if len(orders) == 1 else "either"] += int(counts[cell])

    def _add_text(self, shape: str, count: int) -> bool:
        """Count the cells of one shape. Returns whether they are dates whose order only their digits can show."""
        word = shape.casefold()
        if word in MISSING:
            self.forms["missing" if word in MISSING_TEXT else "none"] += count
        elif not _HAS_DIGIT(shape):
            self.forms["truth" if word in TRUTH else "word"] += count
            if len(shape) == 2 and shape.isupper():
                self._letter_pairs.add(shape)
        elif numeral := Numeral.parse(shape):
            self.forms["number"] += count
            if numeral.currency:
                self.currencies[numeral.currency] += count
            if numeral.is_ambiguous:
                self.ambiguous_marks.add("," if "," in shape else ".")
            elif len(numeral.readings) == 1:
                self.marks[next(iter(numeral.readings))] += count
        elif orders := date_orders(shape):
            self.forms["date"] += count
            if orders != {"ymd"}:
                return True
            self.orders["ymd"] += count
        else:
            self.forms["word_with_digit"] += count
        return False

    @property
    def kind(self) -> Kind:
        """What the column holds."""
        if not self._values:
            return "text" if self.forms["none"] else "empty"
        if 2 * self.forms["date"] > self._values:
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
        """What stands for a missing value in it. Among other two-letter codes, NA is Namibia or North America."""
        if self.is_numeric or self.kind in {"date", "truth"}:
            return tuple(sorted(MISSING))
        return tuple(sorted(MISSING_TEXT - {"na"} if len(self._letter_pairs - {"OK"}) > 1 else MISSING_TEXT))

    @property
    def decimal(self) -> DecimalMark | None:
        """The decimal mark that its own numbers show."""
        return cast(DecimalMark | None, _commonest(self.marks))

    @property
    def currency(self) -> str:
        """The currency of its amounts."""
        return _commonest(self.currencies) or ""

    @property
    def date_order(self) -> DateOrder | None:
        """Whether its own dates show the day or the month to come first."""
        return cast(DateOrder | None, _commonest({order: self.orders[order] for order in ("dmy", "mdy")}))

    @property
    def _values(self) -> int:
        return sum(self.forms[form] for form in ("number", "date", "truth", "word", "word_with_digit"))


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
    if survey.currency in _POINT_CURRENCIES:
        return "."
    if "," in used_marks:
        return "," if len(used_marks) == 1 and delimiter not in {",", None} else None
    if used_marks:
        return "."
    if "," in survey.ambiguous_marks:
        return "." if delimiter == "," and (survey.currency or all_marks() == {"."}) else None
    return None if survey.currency or (delimiter != "," and "," in all_marks()) else "."


def _marks(surveys: Iterable[_Survey]) -> set[str]:
    return {survey.decimal for survey in surveys if survey.decimal and survey.is_numeric}


def _commonest(counts: Mapping[str, int]) -> str | None:
    return max((name for name in counts if counts[name]), key=lambda name: (counts[name], name), default=None)


def _agree(found: Any, trained: Any) -> bool:
    return found is None or trained in {None, found}

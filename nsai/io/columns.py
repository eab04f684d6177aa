"""A table in memory, whatever it came from: a chunk of a file, a whole file, or Python values."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nsai.errors import UserError, require, sentence
from nsai.io.cells import (
    CLOCK,
    DAYS,
    INFINITIES,
    MISSING,
    MISSING_TEXT,
    TRUTH,
    DateOrder,
    DecimalMark,
    Precision,
    folded,
    is_number,
    number_text,
    read_date,
    trimmed,
)

Values = NDArray[np.float64]
Rows = NDArray[np.integer] | NDArray[np.bool_] | slice
Kind = Literal["number", "code", "date", "truth", "text", "empty"]

_TEXT = np.dtypes.StringDType()  # 16 bytes for a short cell, where a Python string takes 60
_PLAIN_NUMBER = {".": re.compile(r"-?\d+(?:\.\d+)?"), ",": re.compile(r"-?\d+(?:,\d+)?"), None: re.compile(r"-?\d+")}


class ShownNumber(NamedTuple):
    """A stored number that is displayed in its own way, as a workbook shows 1234 as ``01234``."""

    text: str
    value: float


@dataclass(frozen=True)
class ColumnType:
    """How a column's cells are read. `nsai.io.column_types` settles it, and a trained model's spec stores it.

    Attributes:
        kind: What the column holds. A ``code``, such as ``007``, is a name that happens to be written in digits.
        missing: What stands for a missing value in it, in lower case.
        decimal: Its decimal mark, unless nothing has shown it.
        unit: The currency sign or other `Numeral.unit` of its numbers, if they have one.
        date_order: The order of the parts of its dates, unless that is ambiguous.
        date_format: The user's ``strptime`` format for them.
        precision: How much the most precise of them says.
        has_compact_dates: Whether its numbers could all be dates, as ``20250131`` could.
        reaches_ten: Whether it has a number of 10 or more, and so cannot hold shares.
    """

    kind: Kind = "empty"
    missing: tuple[str, ...] = tuple(sorted(MISSING_TEXT))
    decimal: DecimalMark | None = None
    unit: str = ""
    date_order: DateOrder | None = None
    date_format: str | None = None
    precision: Precision | None = None
    has_compact_dates: bool = False
    reaches_ten: bool = False


@dataclass(frozen=True)
class Conventions:
    """What is known about how a table was written, besides the cells of the columns that are used.

    Attributes:
        decimal: The decimal mark that the user has stated.
        date_format: The ``strptime`` format that the user has stated.
        delimiter: What separated the cells, if they came from a text file.
        shown_order: How a workbook displays its dates, which is how a rule may write one.
        all_columns: Reads the file again with all its columns, in chunks.
    """

    decimal: DecimalMark | None = None
    date_format: str | None = None
    delimiter: str | None = None
    shown_order: DateOrder | None = None
    all_columns: Callable[[], Iterable["Table"]] = tuple


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded column, so that a cell which many rows share is converted once.

    Attributes:
        codes: ``[rows]``, each row's position in ``cells``.
        cells: ``[cells]``, the trimmed text of each cell as the user sees it. Some row has each of them.
        stored: ``[cells]``, the number that a workbook, a Parquet file or a program gave, and NaN for text. Such a
            number is never parsed again. It is ``None`` if all cells are text.
    """

    codes: NDArray[np.integer]
    cells: NDArray[Any]
    stored: Values | None = None

    @classmethod
    def encoded(cls, codes: NDArray[Any], cells: Sequence[str], stored: Values | None = None) -> Self:
        """Make a column from a dictionary of cells, which need not be trimmed, and each row's position in it."""
        texts = np.array(trimmed(cells), dtype=_TEXT)
        return cls(codes.astype(np.min_scalar_type(len(cells))), texts, stored)

    @classmethod
    def of(cls, values: Iterable[Any]) -> Self:
        """Make a column of Python or NumPy values. ``None``, NaN and NaT are empty cells."""
        places: dict[tuple[str, float | None], int] = {}
        codes = np.array([places.setdefault(_cell_of(value), len(places)) for value in values], dtype=np.intp)
        stored = np.array([number for _, number in places], dtype=np.float64)  # None becomes NaN
        return cls.encoded(codes, [text for text, _ in places], None if np.isnan(stored).all() else stored)

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> Self:
        """Return the rows of several columns, one after another."""
        starts = np.cumsum([0, *(len(part.cells) for part in parts)])
        kind = np.min_scalar_type(starts[-1])
        codes = [part.codes.astype(kind) + kind.type(start) for part, start in zip(parts, starts, strict=False)]
        stored = None
        if any(part.stored is not None for part in parts):
            stored = np.concatenate([part.stored_or_nan() for part in parts])
        return cls(np.concatenate(codes), np.concatenate([part.cells for part in parts]), stored)

    def take(self, rows: Rows) -> Self:
        """Return these rows, without the cells that only other rows have."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        stored = None if self.stored is None else self.stored[used]
        return type(self)(codes.astype(self.codes.dtype), self.cells[used], stored)

    def stored_or_nan(self) -> Values:
        """Return a new ``[cells]`` array of the stored numbers, with NaN for text."""
        return np.full(len(self.cells), np.nan) if self.stored is None else self.stored.copy()

    def text(self, rows: Rows = slice(None)) -> list[str]:
        """Return the text of these rows."""
        codes = self.codes[rows]
        if len(codes) < len(self.cells):
            return self.cells[codes].tolist()
        return self.cells.astype(object)[codes].tolist()  # equal cells share one string


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns, and their cells read as numbers, dates or confidences, with NaN for a missing one.

    A cell that cannot be read raises a `UserError` with its line. Names match as `folded` has them.

    Attributes:
        columns: The columns that were asked for, by their folded names.
        lines: ``[rows]``, where each row starts in its file, or its position, from 1.
        origin: What messages call the table.
        header: The folded names of all the source's columns.
        types: The type of each column for which one has been settled.
        conventions: What else is known about how the table was written.
        path: The file, from whose folder the paths in the table count.
        unit: What messages call an entry of ``lines``.
    """

    columns: Mapping[str, Column]
    lines: NDArray[np.integer]
    origin: str
    header: tuple[str, ...]
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    conventions: Conventions = Conventions()
    path: Path = Path()
    unit: str = "line"

    @classmethod
    def of(cls, columns: Mapping[str, Iterable[Any]], origin: str = "The table", first: int = 0) -> Self:
        """Make a table of Python values, from a dict of columns or a DataFrame. ``first`` rows came before it."""
        made: dict[str, Column] = {}
        for name, values in columns.items():
            require(folded(str(name)) not in made, f"{origin} has the column {name!r} twice. Rename one.")
            # Through NumPy, a float32 keeps its type, and so its shortest text.
            made[folded(str(name))] = Column.of(np.asarray(values) if hasattr(values, "dtype") else values)
        sizes = {len(column.codes) for column in made.values()}
        require(len(sizes) <= 1, f"{origin} has columns of different lengths.")
        return cls(made, np.arange(max(sizes, default=0)) + first + 1, origin, tuple(made), unit="row")

    @classmethod
    def joined(cls, chunks: Iterable["Table"]) -> "Table":
        """Return the chunks of one table as a whole."""
        first, *_ = parts = list(chunks)
        columns = {name: Column.joined([part.columns[name] for part in parts]) for name in first.columns}
        return dataclasses.replace(first, columns=columns, lines=np.concatenate([part.lines for part in parts]))

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Rows) -> Self:
        """Return these rows."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return dataclasses.replace(self, columns=columns, lines=self.lines[rows])

    def with_columns(self, columns: Mapping[str, Column]) -> Self:
        """Return the table with these columns added or replaced. Their names must be folded."""
        header = tuple(dict.fromkeys([*self.header, *columns]))
        return dataclasses.replace(self, columns={**self.columns, **columns}, header=header)

    def with_types(self, types: Mapping[str, ColumnType]) -> Self:
        """Return the table with its cells read by these types."""
        return dataclasses.replace(self, types=types)

    def column(self, name: str) -> Column:
        """Return the column of this name."""
        return self.columns[folded(name)]

    def type_of(self, name: str) -> ColumnType:
        """Return a column's settled type."""
        return self.types[folded(name)]

    def text(self, name: str, rows: Rows = slice(None)) -> list[str]:
        """Return the text of a column's cells, as it was written."""
        return self.column(name).text(rows)

    def row_ids(self, name: str, first: int = 0) -> list[str | int]:
        """Return each row's cell in a column, or else its position from 1. ``first`` rows came before these."""
        cells = self.text(name) if folded(name) in self.columns else [""] * len(self)
        return [cell or position for position, cell in enumerate(cells, start=first + 1)]

    def convert(self, name: str, read: Callable[[str], Any], stored: bool = False, dtype: Any = np.float64) -> Any:
        """Apply a function to each distinct cell of a column.

        Args:
            name: The column.
            read: Takes a cell's text, which may be empty. It raises ``ValueError`` with the cause to refuse it.
            stored: Whether a cell that is stored as a number is taken as it is.
            dtype: The type of the values.

        Returns:
            ``[rows]``, each row's value.
        """
        column = self.column(name)
        values = column.stored_or_nan() if stored else np.full(len(column.cells), np.nan)
        places = np.flatnonzero(np.isnan(values))
        cells = column.cells if len(places) == len(values) else column.cells[places]
        found = []
        try:
            for cell in cells.tolist():
                found.append(read(cell))  # noqa: PERF401 - its length says which cell was refused
        except ValueError as error:
            raise self.refusal(name, column.codes == places[len(found)], error) from None
        values = values.astype(dtype, copy=False)
        values[places] = found
        return values[column.codes]

    def refusal(self, name: str, faulty: NDArray[np.bool_], cause: object) -> UserError:
        """Return the error for the first of the ``[rows]`` faulty cells of a column."""
        line = self.lines[int(np.argmax(faulty))]
        return UserError(f"{self.origin}, {self.unit} {line}, column {name!r}: {sentence(cause)}")

    def is_missing(self, name: str) -> NDArray[np.bool_]:
        """Return ``[rows]``, whether each cell is empty or holds a mark for a missing value."""
        marks = frozenset(self.type_of(name).missing)
        return self.convert(name, lambda cell: cell.casefold() in marks) == 1

    def numbers(self, name: str) -> Values:
        """Return ``[rows]`` numbers. A percentage is a share of 1, and a time or a duration counts days."""
        return self._remembered(_numbers, name)

    def seconds(self, name: str, precision: Precision = "zone") -> Values:
        """Return ``[rows]`` dates, as seconds since 1970. See `read_date` for ``precision``."""
        return self._remembered(_seconds, name, precision)

    def confidences(self, name: str) -> Values:
        """Return ``[rows]`` values from 0 to 1, for cells that are truth values or numbers in that range."""
        read_number = number_reader(self.type_of(name))

        def read(cell: str) -> float:
            word = cell.casefold()
            if word in TRUTH:
                return TRUTH[word]
            return read_number(cell) if word in MISSING or is_number(cell) else np.inf

        values = self.convert(name, read, stored=True)
        if (faulty := (values < 0) | (values > 1)).any():
            [cell, *_] = self.text(name, faulty)
            cause = f"{cell[:40]!r} is not yes/no, true/false or a confidence from 0 to 1."
            raise self.refusal(name, faulty, f"{cause} For a measurement, give the fact a `when:`")
        return values

    @functools.cached_property
    def _converted(self) -> dict[tuple[object, ...], Values]:
        return {}

    def _remembered(self, convert: Callable[..., Values], *arguments: str) -> Values:
        """Many conditions may read one column."""
        if (key := (convert, *arguments)) not in self._converted:
            self._converted[key] = convert(self, *arguments)
        return self._converted[key]


def duration_cell(days: float) -> ShownNumber:
    """Return the cell for a stored duration."""
    return ShownNumber(f"{np.format_float_positional(days, trim='-')} {DAYS}", days)


def number_reader(kind: ColumnType) -> Callable[[str], float]:
    """Return the function that reads a cell of a column of this type as a number, or as NaN if it is missing."""
    is_plain = _PLAIN_NUMBER[kind.decimal].fullmatch

    def read(cell: str) -> float:
        if is_plain(cell):
            return float(cell.replace(",", "."))
        if (word := cell.casefold()) in MISSING:
            return np.nan
        return INFINITIES.get(word) or float(number_text(cell, kind.decimal, kind.unit))

    return read


def _numbers(table: Table, name: str) -> Values:
    kind = table.type_of(name)
    values = table.convert(name, number_reader(kind), stored=True)
    if kind.unit:
        _require_one_unit(table, name, values)
    return values


def _require_one_unit(table: Table, name: str, values: Values) -> None:
    """Refuse ``10`` among percentages or times, and a stored number that is shown in a second currency."""
    column, unit = table.column(name), table.type_of(name).unit
    if unit in {"%", CLOCK}:
        has_sign = np.strings.find(column.cells, "%" if unit == "%" else ":") >= 0
        is_bare = ~(has_sign | np.strings.endswith(column.cells, DAYS))[column.codes]
        if (faulty := is_bare & (abs(values) > 1) & np.isfinite(values)).any():  # up to 1, it is a share
            [cell, *_] = table.text(name, faulty)
            form = "percentages, as in 45%" if unit == "%" else "times, as in 14:05"
            raise table.refusal(name, faulty, f"{cell[:40]!r} stands in a column of {form}. Write it in that way")
    elif column.stored is not None and unit != DAYS:
        is_other = ~np.isnan(column.stored) & ~np.strings.startswith(column.cells, unit)
        is_other &= np.strings.lstrip(column.cells, "0123456789+-.einf") != ""
        if (faulty := is_other[column.codes]).any():
            [cell, *_] = table.text(name, faulty)
            raise table.refusal(name, faulty, f"{cell!r} is not in {unit}, as the rest of the column is. Convert it")


def _seconds(table: Table, name: str, precision: Precision) -> Values:
    kind = table.type_of(name)

    def read(cell: str) -> float:
        if cell.casefold() in MISSING:
            return np.nan
        return read_date(cell, kind.date_order, kind.date_format, precision).timestamp()

    return table.convert(name, read)


def _cell_of(value: Any) -> tuple[str, float | None]:
    """Return the text of a Python value, and its number if it is one."""
    if isinstance(value, str):
        return (value if value.isascii() else value.encode(errors="replace").decode()), None  # no lone surrogates
    if type(value) is float and not math.isnan(value):
        return repr(value).removesuffix(".0"), value
    if isinstance(value, ShownNumber):
        return value
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str), None
    text = "" if value is None else str(value)
    if text in {"nan", "NaN", "NaT", "<NA>"}:
        return "", None
    if isinstance(value, timedelta | np.timedelta64):
        return duration_cell(float(np.timedelta64(value) / np.timedelta64(1, "D")))
    if isinstance(value, int | float | Decimal | np.number) and not isinstance(value, bool):
        # From its shortest text, a float32 0.1 becomes the 0.1 of a rule. A whole float reads as an integer.
        return text.removesuffix(".0"), float(text)
    if isinstance(value, np.datetime64):
        return _cell_of(value.astype("datetime64[us]").item())
    if isinstance(value, datetime) and value.tzinfo is None and value.time() == time():
        return value.date().isoformat(), None
    return text, None

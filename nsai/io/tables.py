"""The one table reader: CSV in any dialect and encoding, and Excel workbooks."""

import csv
import itertools
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import clevercsv
import openpyxl
import pandas as pd

from nsai.errors import UserError, require
from nsai.io.text import read_lines

MAX_TITLE_ROWS = 50
_SAMPLE_LINES = 200
_TOTALS = {"total", "totals", "grand total"}

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class TableFormat:
    """Settles what a table leaves ambiguous. By default each is read off the file.

    Args:
        encoding: Such as ``utf-8`` or ``cp1252``.
        delimiter: The character between cells.
        decimal: The decimal mark.
        columns: The names of the columns, for a table with no header.
    """

    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    columns: list[str] | None = None


def column_key(name: str) -> str:
    """What is left of a column's name once case and stray spaces are set aside."""
    return " ".join(name.split()).casefold()


def read_table(
    path: Path, is_known: Callable[[str], bool], form: TableFormat, chunk_rows: int = 10_000
) -> Iterator[pd.DataFrame]:
    """The table in chunks of trimmed text, indexed by line number, with `column_key` names.

    Args:
        path: A text table or an ``.xlsx`` workbook, whose first sheet is read.
        is_known: Whether a column is one that the caller looks for. The header is the first row with most
            of those, and rows above it are titles. With none anywhere, it is the first row.
        form: What the user has settled.
        chunk_rows: The most rows a chunk.
    """
    raw = _sheet_rows(path) if path.suffix.lower() in {".xlsx", ".xlsm"} else _text_rows(path, form)
    rows = ((line, cells) for line, untrimmed in raw if any(cells := [cell.strip() for cell in untrimmed]))
    top = [(0, form.columns)] if form.columns else []
    top += itertools.islice(rows, MAX_TITLE_ROWS + 1)
    require(bool(top), f"{path} is empty.")
    known = [len({key for key in map(column_key, cells) if is_known(key)}) for _, cells in top]
    place = 0 if form.columns else known.index(max(known))
    header_line, header = top[place][0], [column_key(cell) for cell in top[place][1]]
    repeated = [name for name, count in Counter(header).items() if count > 1 and is_known(name)]
    require(not repeated, f"{path}, line {header_line}: the column {repeated[:1]} stands twice. Rename one.")
    named = [header.index(name) for name in dict.fromkeys(header) if name]

    body = _without_footer(path, itertools.chain(top[place + 1 :], rows))
    while chunk := list(itertools.islice(body, chunk_rows)):
        fitted = [_fitted(path, row, header) for row in chunk]
        yield pd.DataFrame(fitted, index=[line for line, _ in chunk], columns=header, dtype=object).iloc[:, named]
    require(len(top) > place + 1, f"{path} has a header and no rows.")


def _without_footer(path: Path, rows: Iterator[Row]) -> Iterator[Row]:
    for row, following in itertools.pairwise(itertools.chain(rows, [(0, [])])):
        if not following[1] and row[1] == ["```"]:  # ends a table that was copied from Markdown
            return
        if not following[1] and column_key(next(filter(None, row[1]))).rstrip(":") in _TOTALS:
            raise UserError(
                f"{path}, line {row[0]} looks like a row of totals. Delete it, or move it up if it is data."
            )
        yield row


def _fitted(path: Path, row: Row, header: Sequence[str]) -> list[str]:
    line, cells = row
    width = len(header)
    if len(cells) == width and header[-1]:
        return cells
    last_named = max(place for place, name in enumerate(header) if name)
    if any(cells[last_named + 1 :]):
        raise UserError(
            f"{path}, line {line}: more cells than the header has columns. "
            "Put quotes around a cell that holds the delimiter, or set the `delimiter` option."
        )
    return (cells + [""] * width)[:width]


def _text_rows(path: Path, form: TableFormat) -> Iterator[Row]:
    lines = read_lines(path, form.encoding)
    sample = list(itertools.islice(lines, _SAMPLE_LINES))
    require(not any("\0" in line for line in sample), f"{path} holds NUL bytes. Save it again, or set `encoding`.")
    delimiter = form.delimiter
    if delimiter is None:
        dialect = clevercsv.Sniffer().sniff("".join(sample) or "\n", delimiters=[",", ";", "\t", "|"])
        require(dialect is not None, f"{path}: cannot tell what separates its cells. Set the `delimiter` option.")
        delimiter = (dialect and dialect.delimiter) or "\x1f"  # a single column has no delimiter
    delimiter = delimiter.replace("\\t", "\t")
    require(len(delimiter) == 1, f"The delimiter must be one character, not {delimiter!r}.")
    reader = csv.reader(itertools.chain(sample, lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Check the quotes in that row.") from None


def _sheet_rows(path: Path) -> Iterator[Row]:
    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError):
        raise UserError(f"{path} is not an Excel workbook. Save it as .xlsx or .csv.") from None
    try:
        for line, values in enumerate(book.worksheets[0].iter_rows(values_only=True), start=1):
            yield line, ["" if value is None else str(value) for value in values]
    finally:
        book.close()

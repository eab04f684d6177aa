"""One sheet of an Excel workbook, with each cell as its user sees it.

The rows come from the parser inside openpyxl's read-only worksheets. Their own iterator believes the sheet's
``<dimension>`` tag, which some programs leave stale, and cannot tell an empty cell from a formula with no value.
"""

# ruff: noqa: SLF001 - that parser is made from private parts of the workbook

import contextlib
import errno
import functools
import io
import itertools
import pickle
import re
import tempfile
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import openpyxl
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from nsai.errors import UserError, require, suggestion
from nsai.io.cells import DateOrder, folded
from nsai.io.columns import Column
from nsai.io.garbage import paused_garbage_collector
from nsai.io.table_sources import FINAL_ROWS, MAX_TITLE_ROWS, Block, Layout, Row
from nsai.io.table_sources.number_formats import number_writer

_BLOCK_CELLS = 2**17
_SPOOL_IN_MEMORY = 2**24  # bytes
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    SyntaxError,
    LookupError,
    ValueError,
    TypeError,
    OSError,
    RuntimeError,
)
_STRICT = b"http://purl.oclc.org/ooxml/"
_STRICT_NAMESPACE = re.compile(re.escape(_STRICT) + rb"(\w+)/")
_RECALCULATE_ON_LOAD = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")
_NUMERIC_DATE_FORMAT = re.compile(r"(?:\[.*?\])?([dm])\1?\W+[dm]{1,2}\W+y", re.IGNORECASE)

_SheetRow = tuple[int, dict[int, Any]]  # a row's number, and its filled cells by their place from 0


class _Formula(NamedTuple):
    """A formula for which the file holds no value, or only the 0 that some programs write in place of one."""

    value: int | None


class _Parser(WorkSheetParser):
    """Also notes the formulas that may never have been calculated."""

    has_calculated = False

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        if len(element) and element[0].tag == FORMULA_TAG:
            if element.get("t", "n") == "n" and not float(element.findtext("{*}v") or 0):
                cell["value"] = _Formula(None if cell["value"] is None else 0)
            else:
                self.has_calculated = True
        return cell


class Workbook:
    """A sheet of an ``.xlsx`` file. It is slow to parse, so that is done once, into a temporary file.

    Args:
        path: The workbook.
        sheet: The sheet's name, or its position from 1. By default, the first visible one that has a known column.
        find_header: Finds the header among a sheet's top rows.
    """

    unit = "line"
    delimiter: str | None = None

    def __init__(self, path: Path, sheet: str | int | None, find_header: Callable[[list[Row]], Layout]) -> None:
        self.origin = str(path)
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY)  # noqa: SIM115 - it lasts as long as this object
        self._starts: list[int] = []  # where each batch of rows is in the spool
        self._merged: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by first row: the place and last row
        # openpyxl warns of the styles and extensions that it drops, none of which is a cell's value.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"), paused_garbage_collector():
            try:
                self._parse(_in_usual_namespaces(file), sheet, find_header)
            except _DAMAGE as error:
                if isinstance(error, OSError) and error.errno not in {None, errno.EINVAL}:  # such as a full disk
                    raise
                raise UserError(
                    f"{path} is not an Excel workbook, is damaged, or has a password. Save it again as .xlsx or .csv."
                ) from None

    def blocks(self, layout: Layout, places: Sequence[int]) -> Iterator[Block]:
        """Read the rows below the header. A cell with no heading, such as a note beside the table, is passed over."""
        above: dict[int, tuple[int, Any]] = {}  # for each place, a merged cell's last row and value
        header = None
        for batch in self._batches():
            header = header or next((cells for line, cells in batch if line == layout.line and len(cells) > 1), None)
            rows = [(line, cells) for line, cells in batch if line > layout.line and min(cells) < layout.width]
            rows = [(line, cells) for line, cells in rows if cells != header]  # which may stand again on each page
            for line, cells in rows if self._merged else ():
                above |= {place: (last, cells.get(place)) for place, last in self._merged.get(line, ())}
                cells.update({place: value for place, (last, value) in above.items() if line <= last})
            if rows:
                columns = [Column.of(self._values(rows, place)) for place in places]
                yield Block(np.array([line for line, _ in rows]), columns, list(map(_as_text, rows[-FINAL_ROWS:])))

    def _parse(self, file: BinaryIO, wanted: str | int | None, find_header: Callable[[list[Row]], Layout]) -> None:
        book: Any = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = book.worksheets
        if wanted is None:
            visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
            with_table = (sheet for sheet in visible if (top := _top_rows(sheet)) and find_header(top).known)
            sheet = next(with_table, visible[0]) if len(visible) > 1 else visible[0]
        else:
            sheet = self._named(sheets, wanted)
        self.shown_order = _shown_order(book)
        if len(sheets) > 1:
            self.origin += f" (sheet {sheet.title!r})"
        with _parser_of(sheet) as parser:
            rows = _filled_rows(parser, book)
            first = list(itertools.islice(rows, MAX_TITLE_ROWS + 1))
            self.top = list(map(_as_text, first))
            self._save(itertools.chain(first, rows))
        for span in parser.merged_cells.mergeCell if parser.merged_cells else ():
            if span.max_row > span.min_row:
                self._merged[span.min_row].append((span.min_col - 1, span.max_row))
        with zipfile.ZipFile(file) as archive:
            settings = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("/workbook.xml"))
        # A program that cannot calculate writes 0 for every formula, and asks Excel to do it on opening the file.
        self._zeros_are_real = parser.has_calculated or not _RECALCULATE_ON_LOAD.search(settings)

    def _named(self, sheets: Sequence[Any], wanted: str | int) -> Any:
        choices = {str(number): sheet for number, sheet in enumerate(sheets, start=1)}
        choices |= {folded(sheet.title): sheet for sheet in sheets}
        titles = [sheet.title for sheet in sheets]
        require(
            folded(str(wanted)) in choices,
            f"{self.origin} has no sheet {wanted!r}.{suggestion(str(wanted), titles)} Its sheets are {titles}.",
        )
        return choices[folded(str(wanted))]

    def _save(self, rows: Iterator[_SheetRow]) -> None:
        while batch := list(_up_to(_BLOCK_CELLS, rows)):
            self._starts.append(self._spool.tell())
            pickle.dump(batch, self._spool)

    def _batches(self) -> Iterator[list[_SheetRow]]:
        for start in self._starts:
            self._spool.seek(start)
            yield pickle.load(self._spool)

    def _values(self, rows: list[_SheetRow], place: int) -> Iterator[Any]:
        for line, cells in rows:
            value = cells.get(place)
            if isinstance(value, _Formula):
                require(
                    value.value is not None and self._zeros_are_real,
                    f"{self.origin}, line {line}: the formula in {get_column_letter(place + 1)}{line} has no stored "
                    "value. Open the workbook in a spreadsheet program, recalculate it and save it.",
                )
                value = value.value
            yield value


@contextlib.contextmanager
def _parser_of(sheet: Any) -> Iterator[_Parser]:
    book = sheet.parent
    with sheet._get_source() as xml:
        yield _Parser(xml, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats)


def _top_rows(sheet: Any) -> list[Row]:
    with _parser_of(sheet) as parser:
        return list(map(_as_text, itertools.islice(_filled_rows(parser, sheet.parent), MAX_TITLE_ROWS + 1)))


def _filled_rows(parser: _Parser, book: Any) -> Iterator[_SheetRow]:
    shown_as = functools.cache(lambda style: number_writer(_number_format(book, style)))
    for line, cells in parser.parse():
        filled = {}
        for cell in cells:
            value = cell["value"]
            if value is None or (isinstance(value, str) and not value.strip()):
                continue
            if isinstance(value, str):
                value = value.replace("_x000D_", "")  # how Excel stores the first half of a Windows line break
            elif type(value) in (int, float) and (write := shown_as(cell["style_id"])):
                value = write(value)
            filled[cell["column"] - 1] = value
        if filled:
            yield line, filled


def _up_to(cells: int, rows: Iterator[_SheetRow]) -> Iterator[_SheetRow]:
    for row in rows:
        yield row
        if (cells := cells - len(row[1])) <= 0:
            return


def _as_text(row: _SheetRow) -> Row:
    line, cells = row
    values = (cells.get(place) for place in range(max(cells) + 1))
    return line, Column.of(None if isinstance(value, _Formula) else value for value in values).text()


def _number_format(book: Any, style: int) -> str:
    styles = book._cell_styles
    number = styles[style].numFmtId if style else 0
    if number < BUILTIN_FORMATS_MAX_SIZE:
        return BUILTIN_FORMATS.get(number, "General")
    return book._number_formats[number - BUILTIN_FORMATS_MAX_SIZE]


def _shown_order(book: Any) -> DateOrder | None:
    """The built-in date formats follow the reader's system settings, so only the workbook's own formats can say."""
    starts = {match[1].lower() for form in book._number_formats if (match := _NUMERIC_DATE_FORMAT.match(form))}
    orders: dict[str, DateOrder] = {"d": "dmy", "m": "mdy"}
    return orders[starts.pop()] if len(starts) == 1 else None


def _in_usual_namespaces(file: BinaryIO) -> BinaryIO:
    """Return the workbook with the namespaces that openpyxl knows. Strict Open XML differs in little else."""
    with zipfile.ZipFile(file) as archive:
        if _STRICT not in archive.read("_rels/.rels"):
            return file
        with zipfile.ZipFile(copy := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as converted:
            for name in archive.namelist():
                content = _STRICT_NAMESPACE.sub(rb"http://schemas.openxmlformats.org/\1/2006/", archive.read(name))
                converted.writestr(name, content)
    return copy

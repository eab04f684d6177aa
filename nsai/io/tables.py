"""The one table reader: delimited text, Excel workbooks and Parquet, in chunks.

It finds the header and cuts the rows into columns. What the cells mean is settled apart, by `nsai.io.column_types`.
"""

import functools
import itertools
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from nsai.errors import UserError, require
from nsai.io.cells import DecimalMark, folded, formatted_date
from nsai.io.columns import ColumnType, Conventions, Table
from nsai.io.table_sources import FINAL_ROWS, Row, Source, find_header

_BLOCKS_KEPT = 8
_IS_TOTAL = re.compile(
    "(grand |sub-?)?totals?|sum|(gesamt)?summe|(ins)?gesamt|gesamtergebnis|totale|totaal|total g[eé]n[eé]ral|suma|razem"
    "|итого|всего|[合总總総][计計]|합계"
    r"|\(\d+ rows?( affected)?\)"  # a database client's count
).fullmatch
_IS_BELOW_TOTAL = re.compile(
    r"(average|avg|mean|median|min(imum)?|max(imum)?|count|std|mittelwert|durchschnitt|moyenne|sources?|notes?)\b|\*"
).match
_OTHER_WORKBOOKS = {".xls", ".xlsb", ".ods", ".numbers"}


@dataclass(frozen=True)
class TableFormat:
    """Settles what a table leaves ambiguous.

    Args:
        encoding: That of a text file which is not in UTF-8 and has no byte-order mark, such as ``cp1252``.
        delimiter: The character between cells. A space stands for any run of spaces and tabs.
        decimal: The decimal mark.
        columns: The names of the columns, for a table with no header.
        sheet: The name of a workbook's sheet, or its position from 1. By default, the first visible one with the table.
        date_format: How dates are written, in the codes of Python's ``strptime``.
    """

    encoding: str | None = None
    delimiter: str | None = None
    decimal: DecimalMark | None = None
    columns: list[str] | None = None
    sheet: str | int | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.date_format is not None:
            day = datetime(2001, 2, 3, tzinfo=UTC)
            read_back = formatted_date(day.strftime(self.date_format), self.date_format)
            require(
                read_back is not None and read_back.date() == day.date(),
                f"date_format must give a year, a month and a day, as %d/%m/%Y does, not {self.date_format!r}.",
            )


class TableFile:
    """A table in a file, which can be read any number of times.

    Args:
        path: A text table, an ``.xlsx`` workbook or a Parquet file.
        is_known: Whether the caller looks for a column of this folded name. Only those are read. The header is the
            first row with the most of them, and rows above it are titles.
        form: What the user has settled.

    Attributes:
        origin: What messages call it.
        header: The folded names of all its columns.
    """

    def __init__(self, path: Path, is_known: Callable[[str], bool], form: TableFormat = TableFormat()) -> None:
        self._path, self._is_known = path, is_known
        self._source = source = _open(path, is_known, form)
        require(bool(source.top), f"{source.origin} is empty.")
        self._layout = layout = find_header(source.top, is_known, form.columns)
        for name, count in Counter(layout.names).items():
            require(
                count == 1 or not is_known(name),
                f"{source.origin}, line {layout.line}: the column {name!r} stands twice. Rename one.",
            )
        self._kept: list[Table] = []
        self.origin = source.origin
        self.header = tuple(name for name in dict.fromkeys(layout.names) if name)
        self._conventions = Conventions(
            form.decimal,
            form.date_format,
            source.delimiter,
            source.shown_order,
            lambda: self._blocks(lambda name: True),
        )

    def chunks(self, rows: int | None = None, types: Mapping[str, ColumnType] | None = None) -> Iterator[Table]:
        """Yield the table in order.

        Args:
            rows: The most rows in a chunk. By default, a chunk holds a few megabytes of the file.
            types: The types by which the chunks read their cells, from an earlier pass.
        """
        for untyped in self._read_once_if_small():
            block = untyped.with_types(types or {})
            if rows is None or len(block) <= rows:
                yield block
            else:
                yield from (block.take(slice(start, start + rows)) for start in range(0, len(block), rows))

    def whole(self) -> Table:
        """Return all rows as one table."""
        return Table.joined(self.chunks())

    def _read_once_if_small(self) -> Iterator[Table]:
        """Keep the first pass's blocks for the second, unless there are too many for memory to stay flat."""
        if self._kept:
            yield from self._kept
            return
        blocks = self._blocks(self._is_known)
        first = list(itertools.islice(blocks, _BLOCKS_KEPT + 1))
        self._kept = first if len(first) <= _BLOCKS_KEPT else []
        yield from itertools.chain(first, blocks)

    def _blocks(self, is_wanted: Callable[[str], bool]) -> Iterator[Table]:
        source, layout = self._source, self._layout
        names = [name for name in self.header if is_wanted(name)]
        places = {name: place for place, name in reversed(list(enumerate(layout.names)))}
        last, final_rows = None, deque[Row](maxlen=FINAL_ROWS)
        for block in source.blocks(layout, [places[name] for name in names]):
            last = block
            final_rows += block.final_rows
            columns = dict(zip(names, block.columns, strict=True))
            yield Table(
                columns, block.lines, source.origin, self.header, {}, self._conventions, self._path, source.unit
            )
        if last is None:
            raise UserError(f"{source.origin} has a header and no rows.")
        if line := _line_of_totals(final_rows):
            raise UserError(
                f"{source.origin}, line {line} looks like a row of totals. "
                "Delete it and what follows it, or move it up if it is data."
            )


def _line_of_totals(final_rows: Iterable[Row]) -> int | None:
    """Find a row of totals that ends the table, or has only footnotes and other summaries below it."""
    rows = [(line, [folded(cell).rstrip(":") for cell in cells if cell.strip()]) for line, cells in final_rows]
    rows = [(line, cells) for line, cells in rows if cells]
    has_one_column = all(len(cells) == 1 for _, cells in rows)
    for line, (label, *others) in reversed(rows):
        if _IS_TOTAL(label):
            return line
        if has_one_column or (others and not _IS_BELOW_TOTAL(label)):
            break
    return None


def _open(path: Path, is_known: Callable[[str], bool], form: TableFormat) -> Source:
    """Choose the reader. Each is imported only when it is needed, since their libraries are slow to load."""
    suffix, header_of = path.suffix.lower(), functools.partial(find_header, is_known=is_known, stated=form.columns)
    require(suffix not in _OTHER_WORKBOOKS, f"nsai does not read {suffix} files. Save {path} as .xlsx or .csv.")
    if suffix in {".xlsx", ".xlsm"}:
        from nsai.io.table_sources.workbook import Workbook

        return Workbook(path, form.sheet, header_of)
    if suffix in {".parquet", ".pq"}:
        from nsai.io.table_sources.parquet import Parquet

        return Parquet(path, form.columns)
    from nsai.io.table_sources.delimited import Delimited

    return Delimited(path, form.encoding, form.delimiter, header_of)

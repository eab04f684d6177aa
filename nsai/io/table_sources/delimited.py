"""CSV and its relatives.

Arrow parses the text, a block of lines at a time. It cannot pad a short row, takes a quote after a space for text,
and passes over a stray quote in silence. So a block with any of those goes through the slower ``csv`` module.
"""

import csv
import itertools
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from nsai.errors import UserError, require
from nsai.io.cells import DateOrder, is_number
from nsai.io.columns import Column
from nsai.io.garbage import paused_garbage_collector
from nsai.io.table_sources import FINAL_ROWS, MAX_TITLE_ROWS, Block, Layout, Row
from nsai.io.text import open_text

BLOCK_CHARACTERS = 2**21

csv.field_size_limit(2**31 - 1)  # Arrow takes a cell of any length, and both parsers must agree

_DELIMITERS = "\t;|, "  # of two that split the rows equally well, the earlier is less likely to stand inside a cell
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_SAMPLE_LINES = 200
_TOP_CHARACTERS = 2**18
_DICTIONARY = pa.dictionary(pa.int32(), pa.string())
_SINGLE_QUOTED = re.compile(r"\s*'((?:[^']|'')*+)'\s*")
_DOUBLE_QUOTED = re.compile(r'\s*"(?:[^"]|"")*+"\s*')
_OPEN_QUOTE = re.compile(r'(?:^|\t) *"(?:[^"]|"")*+$')
_FENCE = re.compile(r"```\w*")
_MARKDOWN_RULE = re.compile(r"[-+:\s]*")


class _Dialect(NamedTuple):
    delimiter: str
    quote: str
    tabs: int = 0  # in a whole row
    has_row_names: bool = False  # as R writes them: a first column for which the header has no cell

    def rows(self, lines: Iterable[str], first: int = 1) -> Iterator[tuple[int, list[str], int]]:
        """Yield each row's first line, its cells, which a blank row has none of, and the line after it."""
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
        else:  # the csv module passes over spaces before a quoted cell, and refuses those after it
            quote, cell_start = self.quote, rf"(?:^|{re.escape(self.delimiter)}) *"
            padded = re.compile(rf"({cell_start}{quote}(?:[^{quote}]|{quote}{quote})*+{quote}) *")
            lines = (padded.sub(r"\1", line) if f"{quote} " in line else line for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, quotechar=self.quote, skipinitialspace=True, strict=True)
        line = first
        try:
            for cells in reader:
                following = first + reader.line_num
                cells = ["", *cells] if self.has_row_names and line == 1 else cells
                yield line, [] if self._is_blank(cells) else cells, following
                line = following
        except csv.Error as error:
            raise csv.Error(f"line {line}: {error}") from None

    def is_regular(self, text: str) -> bool:
        """Whether each quote in the text is part of a quoted cell that lies on one line, with no space around it."""
        if self.delimiter == " " or not self.delimiter.isascii() or "```" in text:
            return False
        if self.delimiter == "|" and "--" in text:
            return False
        quote, other = self.quote, rf"[^{re.escape(self.delimiter)}\n]"
        quoted_cell = rf"{quote}(?<!{other}{quote})(?:[^{quote}\n]++|{quote}{quote})*+{quote}(?!{other})"
        return quote not in text or quote not in re.sub(quoted_cell, "", text)

    def without_stray_quotes(self, lines: list[str]) -> list[str]:
        """Escape the quotes that are only text. Many programs write tab-separated cells as they are, with no quoting.

        A quote that its line does not close starts a cell of several lines, unless that line and the next are whole
        rows.
        """
        if self[:2] != ("\t", '"') or not self.tabs or self.is_regular("".join(lines)):
            return lines
        escaped, is_inside = [], False
        for line, following in zip(lines, [*lines[1:], lines[-1]], strict=True):
            if is_inside:
                is_inside ^= line.count('"') % 2 == 1
            elif not self.is_regular(line):
                is_whole = line.count("\t") == self.tabs
                is_inside = bool(_OPEN_QUOTE.search(line)) and not (is_whole and following.count("\t") == self.tabs)
                if is_whole and not is_inside:
                    escaped.append("\t".join(map(_quoted, line.rstrip("\n").split("\t"))) + "\n")
                    continue
            escaped.append(line)
        return escaped

    def _is_blank(self, cells: list[str]) -> bool:
        """A table that was copied from Markdown also has fences around it, and a rule under its header."""
        text = "".join(cells).strip()
        if self.delimiter == "|" and "--" in text and _MARKDOWN_RULE.fullmatch(text):
            return True
        return not text or (len(cells) == 1 and _FENCE.fullmatch(text) is not None)


class Delimited:
    """A text file whose cells are separated by a comma, a semicolon, a tab, a bar or spaces.

    Args:
        path: The file, or a pipe.
        encoding: See `open_text`.
        delimiter: By default, the one that gives the best header and the most even rows.
        find_header: Finds the header among the top rows.
    """

    unit = "line"
    delimiter: str | None
    shown_order: DateOrder | None = None

    def __init__(
        self, path: Path, encoding: str | None, delimiter: str | None, find_header: Callable[[list[Row]], Layout]
    ) -> None:
        self.origin, self._path, self._encoding = str(path), path, encoding
        if not path.is_file():  # a table is read twice, and a pipe can be read only once
            self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115 - it lasts as long as this object
            with path.open("rb") as pipe:
                shutil.copyfileobj(pipe, self._copy)
            self._copy.flush()
            self._path = Path(self._copy.name)
        delimiter = delimiter and delimiter.replace("\\t", "\t")
        require(
            delimiter is None or (len(delimiter) == 1 and delimiter not in "\"'\r\n"),
            f"The delimiter must be one character, not {delimiter!r}.",
        )
        with open_text(self._path, encoding) as file:
            sample = list(itertools.islice(filter(str.strip, file), _SAMPLE_LINES))
        self._dialect = _best_dialect(sample, delimiter, find_header)
        self.delimiter = self._dialect.delimiter
        with open_text(self._path, encoding) as file:
            rows = self._rows(itertools.chain(self._next_lines(file, _TOP_CHARACTERS), file))
            top = list(itertools.islice((row for row in rows if row[1]), MAX_TITLE_ROWS + 1))
        self.top = [(line, _unquoted(cells)) for line, cells, _ in top]
        self._line_after = {0: 1} | {line: following for line, _, following in top}
        if self.top and delimiter is None:
            self._require_separated(find_header(self.top))

    def blocks(self, layout: Layout, places: Sequence[int]) -> Iterator[Block]:
        """Read the rows below the header, and keep the columns at these places."""
        with open_text(self._path, self._encoding) as file:
            line = self._line_after[layout.line]
            above = list(itertools.islice(file, line - 1))
            header = above[-1].strip() if layout.width > 1 and line == layout.line + 1 > 1 else None
            while lines := self._next_lines(file, BLOCK_CHARACTERS):
                text = "".join(lines)
                if header and header in text:  # files that were joined end to end each bring their header
                    lines = ["\n" if one.lstrip("\ufeff").strip() == header else one for one in lines]
                require("\0" not in text, f"{self.origin} holds NUL bytes, so it is damaged. Save it again.")
                block = self._arrow_block(lines, line, layout, places) if self._dialect.is_regular(text) else None
                line += len(lines)
                if block is None:  # a quoted cell may go on past these lines
                    with paused_garbage_collector():
                        rows, line = self._rows_until(itertools.chain(lines, file), line - len(lines), line)
                        block = self._padded_block(rows, layout, places) if rows else None
                        del rows
                if block is not None:
                    yield block

    def _next_lines(self, file: TextIO, characters: int) -> list[str]:
        lines = file.readlines(characters)
        # Only the next line can show whether an open quote is a stray one.
        while self.delimiter == "\t" and lines and _OPEN_QUOTE.search(lines[-1]) and (line := file.readline()):
            lines.append(line)
        return self._dialect.without_stray_quotes(lines)

    def _arrow_block(self, lines: list[str], first: int, layout: Layout, places: Sequence[int]) -> Block | None:
        """Parse lines that each hold one row. Returns ``None`` if any row has another width than the header."""
        delimiter, quote, *_ = self._dialect
        blank = delimiter + quote + _WHITESPACE
        kept = [number for number, line in enumerate(lines) if line.strip(blank)]
        data = "".join([lines[number] for number in kept]).encode()
        names = list(map(str, range(len(layout.names))))
        wanted, unnamed = [names[place] for place in places], names[layout.width :]
        try:
            parsed = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=quote),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, _DICTIONARY), include_columns=wanted + unnamed
                ),
                memory_pool=pa.system_memory_pool(),
            )
        except pa.ArrowInvalid:
            return None
        columns = {name: _column(parsed[name].chunk(0)) for name in wanted + unnamed}
        if any(any(columns[name].cells.tolist()) for name in unnamed):
            return None
        final_rows = [next(self._rows([lines[number]], first + number))[:2] for number in kept[-FINAL_ROWS:]]
        return Block(np.array(kept) + first, [columns[name] for name in wanted], final_rows)

    def _rows_until(self, lines: Iterable[str], first: int, stop: int) -> tuple[list[Row], int]:
        """Return the rows that start before the line ``stop``, and the line after the last of them."""
        rows, following = [], first
        for line, cells, following in self._rows(lines, first):
            if cells:
                rows.append((line, cells))
            if following >= stop:
                break
        return rows, following

    def _padded_block(self, rows: list[Row], layout: Layout, places: Sequence[int]) -> Block:
        width = layout.width
        for line, cells in rows:
            if len(cells) == width:
                continue
            require(
                not any(map(str.strip, cells[width:])),
                f"{self.origin}, line {line}: more cells than the header has columns. "
                "Put quotes around a cell that holds the delimiter, or set the `delimiter` option.",
            )
            require(
                self.delimiter != " " or len(cells) > width,
                f"{self.origin}, line {line}: too few cells for {width} columns. "
                "With spaces as the `delimiter`, write a missing value as NA.",
            )
            cells.extend([""] * (width - len(cells)))
        columns = []
        for place in places:
            column = [cells[place] for _, cells in rows]
            distinct = dict(zip(dict.fromkeys(column), itertools.count()))
            codes = np.fromiter(map(distinct.__getitem__, column), dtype=np.intp, count=len(column))
            columns.append(Column.encoded(codes, _unquoted(list(distinct))))
        return Block(np.array([line for line, _ in rows]), columns, rows[-FINAL_ROWS:])

    def _rows(self, lines: Iterable[str], first: int = 1) -> Iterator[tuple[int, list[str], int]]:
        try:
            yield from self._dialect.rows(lines, first)
        except csv.Error as error:
            raise UserError(f"{self.origin}, {error}. Check the quotes in that row.") from None

    def _require_separated(self, layout: Layout) -> None:
        """Refuse rows that were not split at all, which padding would turn into rows of empty cells."""
        body = [(line, cells) for line, cells in self.top if line > layout.line]
        if body and layout.width > 1 and all(len(cells) == 1 for _, cells in body):
            line, [cell] = body[0]
            require(
                re.fullmatch(r"[\w./\\-]+", cell) is not None,  # a lone value, with the rest of its row left out
                f"{self.origin}, line {line}: 1 cell for {layout.width} columns. Set the `delimiter` option.",
            )


def _best_dialect(sample: list[str], delimiter: str | None, find_header: Callable[[list[Row]], Layout]) -> _Dialect:
    """Return the dialect that finds the most known columns, then the most even rows, then the most numbers."""
    text = "".join(sample)

    def merit(dialect: _Dialect) -> tuple[int, ...]:
        rows: list[Row] = []
        try:
            for line, cells, _ in dialect.rows(dialect.without_stray_quotes(sample)):
                rows += [(line, cells)] if cells else []
        except csv.Error:  # the sample may end inside a quoted cell, and a real fault is reported later
            pass
        if not rows:
            return (-1,)
        layout = find_header([(line, _unquoted(cells)) for line, cells in rows[: MAX_TITLE_ROWS + 1]])
        widths = [len(cells) for line, cells in rows if line > layout.line]
        even = sum(layout.width <= width <= len(layout.names) for width in widths)
        if dialect.delimiter == " " and 2 * even <= len(widths):  # any sentence can be split at its spaces
            return (-1,)
        is_split = layout.width > 1
        numbers = sum(is_number(cell.strip()) for _, cells in rows[-5:] for cell in cells[:20])  # as in 1;2,5
        if is_split and not layout.known:
            return 0, even, 1, numbers
        # Short rows count too, as long as they were split.
        return layout.known, even + sum(1 < width < layout.width for width in widths), even + is_split, numbers

    quotes = "\"'" if re.search(r"(?m)(?:^|[,;\t| ])'", text) else '"'
    present = [candidate for candidate in _DELIMITERS if candidate in text]
    absent = [candidate for candidate in ",;\t|" if candidate not in text][:1]  # for a table of one column
    dialects = [_Dialect(one, quote) for one in ([delimiter] if delimiter else present + absent) for quote in quotes]
    tabs = max((line.count("\t") for line in sample), default=0)
    dialects = [dialect._replace(tabs=tabs, has_row_names=_has_row_names(sample, dialect)) for dialect in dialects]
    return max(dialects, key=merit)


def _has_row_names(sample: list[str], dialect: _Dialect) -> bool:
    """Whether each row has one more cell than the header, and starts with a name of its own in quotes."""
    if len(sample) < 2 or not all(line.startswith('"') for line in sample):
        return False
    try:
        header, *rows = (cells for _, cells, _ in dialect.rows(sample))
    except csv.Error:
        return False
    are_wider = all(len(cells) == len(header) + 1 for cells in rows)
    return are_wider and any(cells[-1] for cells in rows) and len({cells[0] for cells in rows}) == len(rows)


def _column(array: pa.DictionaryArray) -> Column:
    # Arrow's own `to_numpy` would import pandas, which takes longer than reading most tables.
    return Column.encoded(np.from_dlpack(array.indices), _unquoted(array.dictionary.to_pylist()))


def _unquoted(cells: list[str]) -> list[str]:
    """Take the single quotes off ``'rough'``. Files that have them often quote only some cells."""
    if "'" not in "".join(cells):
        return cells
    return [match[1].replace("''", "'") if (match := _SINGLE_QUOTED.fullmatch(cell)) else cell for cell in cells]


def _quoted(cell: str) -> str:
    """Put a cell that holds a quote in quotes, unless it is in them already."""
    return cell if '"' not in cell or _DOUBLE_QUOTED.fullmatch(cell) else '"' + cell.replace('"', '""') + '"'

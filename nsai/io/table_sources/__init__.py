"""The file formats behind `nsai.io.tables`: `delimited` text, a `workbook` and `parquet`. Each is a `Source`."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from nsai.io.cells import DateOrder, folded
from nsai.io.columns import Column

MAX_TITLE_ROWS = 50
FINAL_ROWS = 12

Row = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""


class Layout(NamedTuple):
    """Where a table's header is."""

    line: int  # 0 if the user has named the columns
    names: list[str]  # folded, and empty for a column with no name
    known: int  # how many of them the caller looks for

    @property
    def width(self) -> int:
        """The number of columns up to the last that has a name."""
        return max((place + 1 for place, name in enumerate(self.names) if name), default=0)


class Block(NamedTuple):
    """Consecutive rows of a table, none of them blank. There is at least one."""

    lines: NDArray[np.integer]
    columns: list[Column]
    final_rows: Sequence[Row] = ()  # the last few with all their cells, among which a row of totals would be


class Source(Protocol):
    """A file in one format.

    Attributes:
        origin: What messages call it.
        unit: What they call a row's place in it.
        delimiter: The character between its cells, if it is text.
        shown_order: Whether its stored dates are displayed with the day or the month first, if it says.
        top: Its first rows that are not blank, among which the header is.
    """

    origin: str
    unit: str
    delimiter: str | None
    shown_order: DateOrder | None
    top: list[Row]

    def blocks(self, layout: Layout, places: Sequence[int]) -> Iterator[Block]:
        """Read the rows below the header, from the start, and keep the columns at these places."""


def find_header(top: Sequence[Row], is_known: Callable[[str], bool], stated: Sequence[str] | None) -> Layout:
    """Return the ``stated`` names, or else the first of the top rows with the most known names."""
    rows = [(0, list(stated))] if stated else top[: MAX_TITLE_ROWS + 1]
    named = ((line, list(map(folded, cells))) for line, cells in rows)
    layouts = (Layout(line, names, sum(map(is_known, set(names)))) for line, names in named)
    return max(layouts, key=lambda layout: layout.known)

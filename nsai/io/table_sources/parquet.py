"""Parquet files, whose columns keep the types that they were stored with."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from nsai.errors import UserError, require
from nsai.io.cells import SECONDS_PER_DAY, DateOrder
from nsai.io.columns import Column, duration_cell
from nsai.io.table_sources import Block, Layout

_BLOCK_CELLS = 2**19
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_ZERO_TIME = re.compile(r"(?: 00:00:00)?(?:\.0+)?$")


class Parquet:
    """A Parquet file. ``names`` replace those of its first columns."""

    unit = "row"
    delimiter: str | None = None
    shown_order: DateOrder | None = None

    def __init__(self, path: Path, names: Sequence[str] | None) -> None:
        self.origin, self._path = str(path), path
        with self._opened() as file:
            self._names = file.schema_arrow.names
        require(
            len(names or ()) <= len(self._names), f"{path} has {len(self._names)} columns, and `columns` names more."
        )
        self.top = [(0, self._names)]

    def blocks(self, layout: Layout, places: Sequence[int]) -> Iterator[Block]:
        """Read the columns at these places. A row whose cells are all null is a row like any other."""
        names, first = [self._names[place] for place in places], 1
        with self._opened() as file:
            for batch in file.iter_batches(_BLOCK_CELLS // (len(names) + 1) + 1, columns=names, use_threads=False):
                yield Block(np.arange(len(batch)) + first, [_column(batch[name]) for name in names])
                first += len(batch)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        with self._path.open("rb") as raw:
            try:
                yield pyarrow.parquet.ParquetFile(raw, pre_buffer=False, page_checksum_verification=True)
            except (pa.ArrowException, OSError) as error:
                cause = str(error).splitlines()[0].rstrip(".")
                raise UserError(f"{self._path} cannot be read as Parquet ({cause}). Save it again.") from None


def _column(array: pa.Array) -> Column:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_nested(kind):
        return Column.of(array.to_pylist())
    if pa.types.is_float16(kind):  # which Arrow would write with the digits of a float32
        return Column.of(np.array(array.to_pylist(), dtype=np.float16))
    if pa.types.is_duration(kind):
        day = SECONDS_PER_DAY * _TICKS_PER_SECOND[kind.unit]
        return Column.of(None if n is None else duration_cell(n / day) for n in array.cast(pa.int64()).to_pylist())
    # Arrow writes a float as the shortest text that gives it, so a float32 0.1 becomes the 0.1 of a rule.
    encoded = array.cast(pa.string()).dictionary_encode(null_encoding="encode")
    cells = [cell or "" for cell in encoded.dictionary.to_pylist()]
    stored = None
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        cells = ["" if cell == "nan" else cell for cell in cells]
        stored = np.array([float(cell or "nan") for cell in cells])
    elif pa.types.is_timestamp(kind):
        cells = [_ZERO_TIME.sub("", cell) for cell in cells]
    return Column.encoded(np.from_dlpack(encoded.indices), cells, stored)

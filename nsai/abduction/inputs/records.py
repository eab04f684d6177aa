"""The two layouts of a list of examples, read into one uninterpreted form."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from math import isnan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nsai.errors import UserError, require
from nsai.io.cells import MISSING_TEXT, DecimalMark, folded
from nsai.io.column_types import settle_types
from nsai.io.columns import ColumnType, Table, Values
from nsai.io.tables import TableFile, TableFormat
from nsai.io.text import read_json_lines

_CHUNK_ROWS = 10_000
_SLOT_COLUMN = re.compile(r"(input|label)[ _]?(\d+)(?:[ _.](.+))?")


class Record(NamedTuple):
    """One example as its file has it."""

    line: int
    name: Any
    inputs: list[Any]  # one per slot: an image path, features as a list or by name, or None
    labels: list[Any]  # one per slot
    result: Any
    decimal: DecimalMark | None = None  # the decimal mark of any number that is still text


def json_records(path: Path, form: TableFormat) -> Iterator[Record]:
    """Read objects with ``inputs``, and optionally ``labels``, ``result`` and ``id``."""
    for line, stored in read_json_lines(path, form.encoding):
        place = f"{path}, line {line}"
        fields = {folded(key): value for key, value in stored.items()}
        _refuse_misspellings(place, fields, [key for key in ("inputs", "labels", "result") if key not in fields])
        inputs = fields.get("inputs")
        if not isinstance(inputs, list):
            raise UserError(f'{place}: "inputs" must be a list with one entry a slot.')
        labels = fields.get("labels") or [None] * len(inputs)
        require(
            isinstance(labels, list) and len(labels) == len(inputs),
            f'{place}: "labels" must be a list as long as "inputs", with null for an unlabelled slot.',
        )
        inputs = [{folded(k): v for k, v in item.items()} if isinstance(item, dict) else item for item in inputs]
        yield Record(line, fields.get("id"), inputs, labels, fields.get("result"), form.decimal or ".")


class TableRecords:
    """The examples in a table with the columns ``input1`` or ``input1_<feature>``, ``label1``, ``result`` and ``id``.

    Args:
        path: The table.
        form: What the user has settled about it.
        trained: The types of the columns of a model's training table.

    Attributes:
        types: The types of its features and its results.
    """

    def __init__(self, path: Path, form: TableFormat, trained: Mapping[str, ColumnType] | None = None) -> None:
        self._file = TableFile(path, _is_known, form)
        self._images: dict[int, str] = {}
        self._labels: dict[int, str] = {}
        self._features: dict[int, dict[str, str]] = defaultdict(dict)
        for column in self._file.header:
            if match := _SLOT_COLUMN.fullmatch(column):
                kind, slot, feature = match[1], int(match[2]), match[3]
                if not feature:
                    (self._images if kind == "input" else self._labels)[slot] = column
                elif kind == "input":
                    self._features[slot][feature] = column
        self._slots = sorted({*self._images, *self._labels, *self._features})
        self._check_columns()
        numeric = {"result", *(column for named in self._features.values() for column in named.values())}
        self.types = settle_types(self._file.chunks(), numeric, trained=trained)

    def __iter__(self) -> Iterator[Record]:
        for chunk in self._file.chunks(_CHUNK_ROWS, self.types):
            inputs = zip(*(self._inputs(chunk, slot) for slot in self._slots), strict=True)
            labels = zip(*(_cells(chunk, self._labels.get(slot)) for slot in self._slots), strict=True)
            parts = chunk.lines.tolist(), _cells(chunk, "id"), map(list, inputs), map(list, labels)
            yield from map(Record, *parts, _cells(chunk, "result"), _result_marks(chunk))

    def _inputs(self, chunk: Table, slot: int) -> list[Any]:
        if slot in self._images or not (columns := self._features.get(slot)):
            return _cells(chunk, self._images.get(slot))
        numbers = np.stack([chunk.numbers(column) for column in columns.values()], axis=1)
        self._refuse_lost_slots(chunk, slot, numbers)
        rows = numbers.tolist()
        named = ({name: value for name, value in zip(columns, row, strict=True) if not isnan(value)} for row in rows)
        return [dict.fromkeys(columns) | values if values else None for values in named]

    def _refuse_lost_slots(self, chunk: Table, slot: int, numbers: Values) -> None:
        """Empty cells end a shorter example. A mark such as NA says that the slot is there, and its input is lost."""
        has_no_input = np.isnan(numbers).all(axis=1)
        if not has_no_input.any():
            return
        has_no_label = [(cell or "").casefold() in MISSING_TEXT for cell in _cells(chunk, self._labels.get(slot))]
        is_lost = has_no_input & np.array(has_no_label)
        for name in self._features[slot].values():
            column = chunk.column(name)
            if (faulty := is_lost & (column.cells != "")[column.codes]).any():
                remedy = "Fill them in, or leave the cells empty if the example has fewer slots"
                raise chunk.refusal(name, faulty, f"all features of slot {slot} are missing. {remedy}")

    def _check_columns(self) -> None:
        origin, header, slots = self._file.origin, self._file.header, self._slots
        require(
            bool(self._images or self._features),
            f"{origin} has no input column. Name them input1, input2, ... for image files, or input1_<feature> "
            f"for features. Its columns are {list(header)[:8]}.",
        )
        lacking = [
            f"{kind}{slot}"
            for kind, has in [("input", self._images), ("label", self._labels)]
            for slot in range(min(slots[-1], len(header)) + 2)
            if slot not in has
        ]
        _refuse_misspellings(origin, header, lacking if "result" in header else [*lacking, "result"])
        require(
            slots[0] <= 1 and slots[-1] - slots[0] + 1 == len(slots),
            f"{origin} has columns for the slots {slots}. Number them from 1 with no gap.",
        )


def _cells(chunk: Table, name: str | None) -> list[Any]:
    return chunk.text(name) if name is not None and name in chunk.columns else [None] * len(chunk)


def _result_marks(chunk: Table) -> list[Any]:
    """A result stays text, since the knowledge says what it is. That of a stored number has a decimal point."""
    if "result" not in chunk.columns:
        return [None] * len(chunk)
    column, decimal = chunk.column("result"), chunk.type_of("result").decimal
    return [decimal if is_text else "." for is_text in np.isnan(column.stored_or_nan())[column.codes].tolist()]


def _is_known(column: str) -> bool:
    return column in {"id", "result"} or bool(_SLOT_COLUMN.fullmatch(column))


def _refuse_misspellings(place: str, names: Iterable[str], lacking: list[str]) -> None:
    """Other columns are ignored, so a misspelt one would quietly lose its data."""
    for name in names:
        require(name != "label", f"{place}: 'label' needs its slot's number, as in 'label1'. Or is it the 'result'?")
        if not _is_known(name) and name not in {"inputs", "labels"}:
            for meant in difflib.get_close_matches(name, lacking, n=1, cutoff=0.8):
                raise UserError(f"{place}: nsai does not read {name!r}. Did you mean {meant!r}? If not, rename it.")

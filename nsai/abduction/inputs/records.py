"""The two layouts of a list of examples, read into one uninterpreted form."""

import difflib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nsai.errors import UserError, require
from nsai.io.cells import Numbers
from nsai.io.tables import TableFormat, column_key, read_table
from nsai.io.text import read_json_lines

_SLOT_COLUMN = re.compile(r"(input|label)[ _]?(\d+)(?:[ _.](.+))?")


class Record(NamedTuple):
    line: int
    name: Any
    inputs: list[Any]  # one a slot: an image path, features as a list or by name, or None
    labels: list[Any]  # one a slot
    result: Any


def json_records(path: Path, encoding: str | None) -> Iterator[Record]:
    """From objects with ``inputs``, and optionally ``labels``, ``result`` and ``id``."""
    for line, stored in read_json_lines(path, encoding):
        place = f"{path}, line {line}"
        fields = {column_key(key): value for key, value in stored.items()}
        _refuse_misspellings(place, fields, [key for key in ("inputs", "labels", "result") if key not in fields])
        inputs = fields.get("inputs")
        if not isinstance(inputs, list):
            raise UserError(f'{place}: "inputs" must be a list with one entry a slot.')
        labels = fields.get("labels") or [None] * len(inputs)
        require(
            isinstance(labels, list) and len(labels) == len(inputs),
            f'{place}: "labels" must be a list as long as "inputs", with null for an unlabelled slot.',
        )
        inputs = [{column_key(k): v for k, v in item.items()} if isinstance(item, dict) else item for item in inputs]
        yield Record(line, fields.get("id"), inputs, labels, fields.get("result"))


def table_records(path: Path, form: TableFormat, numbers: Numbers) -> Iterator[Record]:
    """From the columns ``input1`` (or ``input1_<feature>``), ``label1`` and so on, ``result`` and ``id``."""
    chunks = read_table(path, _is_known, form)
    first = next(chunks)
    images: dict[int, str] = {}
    labels: dict[int, str] = {}
    features: dict[int, dict[str, str]] = defaultdict(dict)
    for column in first.columns:
        if match := _SLOT_COLUMN.fullmatch(column):
            kind, slot, feature = match[1], int(match[2]), match[3]
            if not feature:
                (images if kind == "input" else labels)[slot] = column
            elif kind == "input":
                features[slot][feature] = column
    slots = sorted({*images, *labels, *features})
    require(
        bool(images or features),
        f"{path} has no input column. Name them input1, input2, ... for image files, or input1_<feature> "
        f"for features. Its columns are {list(first.columns)[:8]}.",
    )
    lacking = [
        f"{kind}{slot}"
        for kind, has in [("input", images), ("label", labels)]
        for slot in range(slots[-1] + 2)
        if slot not in has
    ]
    _refuse_misspellings(str(path), first.columns, lacking + ["result"] * ("result" not in first.columns))
    require(
        slots == list(range(slots[0], slots[-1] + 1)) and slots[0] <= 1,
        f"{path} has columns for the slots {slots}. Number them from 1 with no gap.",
    )

    numeric = [column for named in features.values() for column in named.values()]
    for chunk in itertools.chain([first], chunks):
        numbers.learn(chunk.filter(items=[*numeric, "result"]).to_numpy().flat)
        for line, values in zip(chunk.index, chunk.to_numpy().tolist(), strict=True):
            cells = dict(zip(chunk.columns, values, strict=True))
            inputs = [cells[images[slot]] if slot in images else _named(cells, features[slot]) for slot in slots]
            known = [cells.get(labels.get(slot, "")) for slot in slots]
            yield Record(line, cells.get("id"), inputs, known, cells.get("result"))


def _named(cells: dict[str, str], columns: dict[str, str]) -> dict[str, str] | None:
    values = {feature: cells[column] for feature, column in columns.items()}
    return values if any(values.values()) else None


def _is_known(column: str) -> bool:
    return column in {"id", "result"} or bool(_SLOT_COLUMN.fullmatch(column))


def _refuse_misspellings(place: str, names: Iterable[str], lacking: list[str]) -> None:
    """Other columns are ignored, so a misspelt one would quietly lose its data."""
    for name in names:
        require(name != "label", f"{place}: 'label' needs its slot's number, as in 'label1'. Or is it the 'result'?")
        if not _is_known(name) and name not in {"inputs", "labels"}:
            for meant in difflib.get_close_matches(name, lacking, n=1, cutoff=0.8):
                raise UserError(f"{place}: nsai does not read {name!r}. Did you mean {meant!r}? If not, rename it.")

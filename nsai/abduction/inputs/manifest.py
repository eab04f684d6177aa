"""A user's list of examples, from a table or JSON Lines, in the terms of their knowledge."""

import functools
import itertools
import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nsai.abduction import Reasoner
from nsai.abduction.examples import ABSENT
from nsai.abduction.inputs.records import Record, TableRecords, json_records
from nsai.abduction.inputs.rows import Row
from nsai.abduction.knowledge import Result
from nsai.abduction.results import plain
from nsai.errors import UserError, sentence, suggestion
from nsai.io.cells import (
    CLOCK,
    DAYS,
    MISSING,
    MISSING_TEXT,
    DecimalMark,
    Numeral,
    exact_number,
    folded,
    number_text,
    truth,
)
from nsai.io.columns import ColumnType
from nsai.io.image_files import listed_file, listed_images
from nsai.io.tables import TableFormat

_EXACT_FLOATS = 2**53
_KEPT_IMAGES = 65_536


class Manifest:
    """Yields checked rows, and names the line of the first that is wrong.

    Args:
        path: The file. Image paths in it count from its folder.
        reasoner: Knows the symbols, and what kind of value a result is. Without one, the symbols are the labels that
            the file has, and a result is what it looks like.
        form: What the user has settled about a table.
        read_image: Turns a file into an input.
        features: The feature names that the rows must have, in order. By default they are those of the first row.
        trained: The types of the columns of a model's training table.

    Attributes:
        symbols: What the rows' labels are indices into.
    """

    def __init__(
        self,
        path: Path,
        reasoner: Reasoner | None,
        form: TableFormat,
        read_image: Callable[[Path], Tensor],
        features: Sequence[str] = (),
        trained: Mapping[str, ColumnType] | None = None,
    ) -> None:
        self.symbols = list(reasoner.symbols) if reasoner else []
        self._features = list(features)
        self._path, self._reasoner, self._form = path, reasoner, form
        self._trained = trained
        self._read_image, folder = read_image, path.parent
        self._image: Callable[[str], Tensor] = functools.lru_cache(_KEPT_IMAGES)(
            lambda name: read_image(listed_file(folder, name))
        )
        self._some_result = functools.cache(reasoner.some_result) if reasoner else None
        self._possible = functools.cache(self._is_possible)
        self._label = functools.cache(self._symbol_index)
        self._shape: torch.Size | None = None

    def __iter__(self) -> Iterator[Row]:
        return self._rows(self._records())

    def feature_names(self) -> tuple[str, ...]:
        """Return the names that the first row gives its features, if it has any."""
        inputs = next((record.inputs for record in self._records()), [])
        return next((tuple(item) for item in inputs if isinstance(item, dict)), ())

    def image_files(self) -> Iterator[Path]:
        """Yield the image file of each slot, up to the first input that is a row of features."""
        inputs = (item for record in self._records() for item in record.inputs if item)
        for name in itertools.takewhile(lambda item: isinstance(item, str), inputs):
            yield listed_file(self._path.parent, name.strip())

    def whole(self, kept_as: str) -> list[Row]:
        """Read all rows, with their images decoded together and cached. ``kept_as`` names what ``read_image`` does."""
        records = list(self._records())
        lines: dict[str, int] = {}
        for record in records:
            for item in record.inputs:
                if item and isinstance(item, str):
                    lines.setdefault(item.strip(), record.line)
        if lines:
            images = listed_images(self._path, lines, self._read_image, kept_as)
            self._image = dict(zip(lines, images.unbind(), strict=True)).__getitem__
        return list(self._rows(records))

    def column_types(self) -> dict[str, ColumnType]:
        """Return the types of a table's features and results. JSON Lines has no columns."""
        return self._table.types if self._table else {}

    @functools.cached_property
    def _table(self) -> TableRecords | None:
        is_json = self._path.suffix.lower() in {".jsonl", ".ndjson", ".json"}
        return None if is_json else TableRecords(self._path, self._form, self._trained)

    def _records(self) -> Iterator[Record]:
        return iter(self._table) if self._table else json_records(self._path, self._form)

    def _rows(self, records: Iterable[Record]) -> Iterator[Row]:
        count = 0
        for count, record in enumerate(records, start=1):
            try:
                yield self._row(record, count)
            except (ValueError, UserError) as error:
                raise UserError(f"{self._path}, line {record.line}: {sentence(error)}") from None
        if not count:
            raise UserError(f"{self._path} has no examples.")

    def _row(self, record: Record, position: int) -> Row:
        inputs = [self._input(item, record.decimal) for item in record.inputs]
        labels = [ABSENT if label is None else self._label(str(label).strip()) for label in record.labels]
        used = [item is not None or label != ABSENT for item, label in zip(inputs, labels, strict=True)]
        length = sum(used)
        if all(item is None for item in inputs):
            raise ValueError("the example has no input")
        if not all(used[:length]):
            raise ValueError(f"slot {used.index(False) + 1} has no input and no label, but a later slot has")
        name = position if record.name in (None, "") else record.name
        return Row(name, inputs[:length], labels[:length], self._result(record.result, length, record.decimal))

    def _input(self, item: Any, decimal: DecimalMark | None) -> Tensor | None:
        if item is None or item == "":
            return None
        tensor = self._image(item.strip()) if isinstance(item, str) else self._feature_row(item, decimal)
        self._shape = self._shape or tensor.shape
        if tensor.shape != self._shape:
            raise ValueError(f"an input has the shape {list(tensor.shape)}, and earlier ones {list(self._shape)}")
        return tensor

    def _feature_row(self, item: Any, decimal: DecimalMark | None) -> Tensor:
        if isinstance(item, dict):
            if not self._features:
                self._features.extend(item)
            if lacking := [name for name in self._features if item.get(name) in (None, "")]:
                raise ValueError(f"an input has no value for the feature {lacking[0]!r}")
            item = [item[name] for name in self._features]
        if not (isinstance(item, list) and item and all(isinstance(v, str | int | float) for v in item)):
            raise ValueError("an input must be an image path or a flat list of numbers")
        row = torch.tensor([float(number_text(v.strip(), decimal) if isinstance(v, str) else v) for v in item])
        if not row.isfinite().all():
            raise ValueError("a feature is NaN or infinite")
        return row

    def _symbol_index(self, label: str) -> int:
        names = list(map(str, self.symbols))
        if label in names:
            return names.index(label)
        spellings = {folded(label), label.removesuffix(".0").removesuffix(",0"), label.replace(",", ".")}
        alike = [index for index, name in enumerate(names) if folded(name) in spellings]
        if len(alike) == 1:
            return alike[0]
        # With no knowledge to say otherwise, `-` and `none` are symbols.
        if label.casefold() in (MISSING if self._reasoner else MISSING_TEXT):
            return ABSENT
        if self._reasoner is None:
            self.symbols.append(label)
            return len(names)
        raise ValueError(f"the label {label!r} is not one of the knowledge's symbols.{suggestion(label, names)}")

    def _result(self, stated: Any, length: int, decimal: DecimalMark | None) -> Result | None:
        if stated is None or stated == "":
            return None
        apparent = 0 if _is_amount(str(stated)) else ""  # a value of the kind that the stated one looks like
        if self._some_result is None:
            return _like(apparent, stated, decimal) if isinstance(stated, str) else plain(stated)
        model = self._some_result(length)
        # Knowledge may give both numbers and text, such as a total or "bust".
        if type(model) in (str, int, float) and isinstance(apparent, str) != isinstance(model, str):
            result = _like(apparent, stated, decimal)
            if result is not None and self._possible(length, result):
                return result
        return _like(model, stated, decimal)

    def _is_possible(self, length: int, result: Result) -> bool:
        assert self._reasoner
        weights = torch.zeros(1, length, len(self.symbols))
        return self._reasoner.is_enumerated(length) and bool(self._reasoner.abduce(weights, [result]).explained)


def _is_amount(cell: str) -> bool:
    """Whether a cell is a number other than a time or a duration, which the knowledge would give as text."""
    return cell.isdecimal() or ((numeral := Numeral.parse(cell)) is not None and numeral.unit not in {CLOCK, DAYS})


def _like(model: Result | None, stated: Any, decimal: DecimalMark | None) -> Result | None:
    """Return the stated result as a value of the same kind as ``model``, which is one that the knowledge gives."""
    if isinstance(model, str):
        return unicodedata.normalize("NFC", str(stated).strip())
    if isinstance(stated, str) and stated.strip().casefold() in MISSING:
        return None
    if isinstance(model, bool):
        return truth(str(stated).strip())
    if isinstance(model, tuple):
        parts = _as_list(stated)
        return tuple(_like(model[min(i, len(model) - 1)], part, decimal) for i, part in enumerate(parts))
    if isinstance(stated, dict) or (model is not None and isinstance(stated, list | bool)):
        raise ValueError(f"the result {stated!r} is not a number, as the knowledge's results are")
    value = exact_number(stated.strip(), decimal) if isinstance(stated, str) else plain(stated)
    if isinstance(model, int) and isinstance(value, float):
        if abs(value) >= _EXACT_FLOATS:
            raise ValueError(f"the result {stated} has lost digits. In a spreadsheet, store it as text")
        return int(value) if value.is_integer() else value
    return value


def _as_list(stated: Any) -> list[Any]:
    try:
        parts = json.loads(stated) if isinstance(stated, str) else stated
    except json.JSONDecodeError:
        parts = None
    if not isinstance(parts, list):
        raise ValueError(f"the knowledge's results are tuples, so write {stated!r} as a list, such as [1, 2]")
    return parts

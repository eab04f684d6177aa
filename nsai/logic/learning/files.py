"""A user's file of examples, as JSON Lines or a table, with its images and features read."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nsai.errors import UserError, require, sentence
from nsai.io.cells import folded
from nsai.io.columns import ColumnType
from nsai.io.image_files import listed_file, listed_images
from nsai.io.tables import TableFormat
from nsai.logic.learning.examples import Example
from nsai.logic.learning.fields import example_of
from nsai.logic.learning.knowledge import Knowledge
from nsai.logic.learning.records import Record, TableRecords, json_records
from nsai.logic.learning.values import constant
from nsai.logic.syntax import Place

_KEPT_IMAGES = 65_536


class ExampleFile:
    """Yields a file's examples, and names the line of the first that is wrong.

    Args:
        path: The file. Image paths in it count from its folder.
        knowledge: The program.
        read_image: Turns a file into an input.
        form: What the user has settled about a table.
        features: The order of each set of named features in a model's training data.
        columns: The types of the columns of its training table.

    Attributes:
        features: Those orders, and those of the further sets that have been read.
        columns: The types of this table's columns.
    """

    def __init__(
        self,
        path: Path,
        knowledge: Knowledge,
        read_image: Callable[[Path], Tensor],
        form: TableFormat = TableFormat(),
        features: Sequence[tuple[str, ...]] = (),
        columns: Mapping[str, ColumnType] | None = None,
    ) -> None:
        self._path, self._knowledge, self._read_image, self._form = path, knowledge, read_image, form
        is_json = path.suffix.lower() in {".jsonl", ".ndjson", ".json"}
        self._table = None if is_json else TableRecords(path, form, knowledge, columns)
        self.columns = self._table.types if self._table else {}
        self.features, self._is_trained = list(features), bool(features)

    def __iter__(self) -> Iterator[Example]:
        image = functools.lru_cache(_KEPT_IMAGES)(lambda name: self._read_image(listed_file(self._path.parent, name)))
        return self._examples(self._records(), image)

    def whole(self, kept_as: str) -> list[Example]:
        """Read all examples, with their images decoded together and cached. ``kept_as`` names how they are read."""
        records = list(self._records())
        lines = {name: record.line for record in reversed(records) for name in _image_names(record)}
        images = listed_images(self._path, lines, self._read_image, kept_as).unbind() if lines else ()
        return list(self._examples(records, dict(zip(lines, images, strict=True)).__getitem__))

    def image_files(self) -> Iterator[Path]:
        """Yield the file of each image."""
        return (listed_file(self._path.parent, name) for record in self._records() for name in _image_names(record))

    def _records(self) -> Iterator[Record]:
        return iter(self._table) if self._table else json_records(self._path, self._form.encoding)

    def _examples(self, records: Iterable[Record], image: Callable[[str], Tensor]) -> Iterator[Example]:
        position = 0
        for position, (line, fields, stated) in enumerate(records, start=1):
            place = Place(str(self._path), line)
            try:
                inputs = {
                    constant(name): image(item.strip()) if isinstance(item, str) else self._feature_row(item)
                    for name, item in stated.items()
                }
            except UserError as error:
                raise place.error(sentence(error)) from None
            yield example_of(fields, inputs, self._knowledge, position, place)
        require(position > 0, f"{self._path} has no examples.")

    def _feature_row(self, item: Any) -> Tensor:
        if isinstance(item, dict):
            named = {folded(name): value for name, value in item.items()}
            item = [named[name] for name in self._order_of(named)]
        values = item if isinstance(item, list) else [item]
        require(
            bool(values) and all(isinstance(value, int | float) for value in values),
            "an input must be an image's path, or numbers in a flat list or by name, with none missing",
        )
        row = torch.tensor(values, dtype=torch.float32)
        require(bool(row.isfinite().all()), "a feature is missing, NaN or infinite")
        return row

    def _order_of(self, named: Mapping[str, Any]) -> tuple[str, ...]:
        """Give features the order that they had when they first came. A trained model passes over further ones."""
        fitting = [order for order in self.features if named.keys() >= set(order)]
        if (order := max(fitting, key=len, default=None)) and (self._is_trained or len(order) == len(named)):
            return order
        known = " or ".join(map(str, map(list, self.features)))
        require(not self._is_trained, f"an input has the features {list(named)}, and the model was trained on {known}")
        self.features.append(tuple(named))
        return self.features[-1]


def _image_names(record: Record) -> Iterator[str]:
    return (item.strip() for item in record.inputs.values() if isinstance(item, str))

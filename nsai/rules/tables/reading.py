"""From the rows of a table to `Cases`."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nsai.errors import UserError, require, suggestion
from nsai.io.image_files import listed_file, listed_images, range_of_files
from nsai.io.images import read_image
from nsai.io.pixel_range import PixelRange
from nsai.io.tables import column_key
from nsai.rules.cases import Cases
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.tables.binding import Binding, perceived_in
from nsai.rules.tables.columns import Columns
from nsai.rules.tables.features import Encoding, encode, measure


@dataclass(frozen=True)
class InputColumns:
    """The columns of a table that are not the rules' own. The network reads at most one kind of them.

    Attributes:
        features: Numeric or categorical columns for the network.
        text: A column of text for it.
        image: A column of image paths for it, counted from the table's folder.
        image_size: Images are resized to a square of this side.
        channels: 1 reads images as grey, and 3 as colour.
        id_column: Names each case, if the table has it.
        pixel_range: How the values of images are scaled.
    """

    features: tuple[str, ...] = ()
    text: str | None = None
    image: str | None = None
    image_size: int = 64
    channels: int = 3
    id_column: str = "id"
    pixel_range: PixelRange | None = None

    def __post_init__(self) -> None:
        kinds = sum(map(bool, [self.features, self.text, self.image]))
        require(kinds <= 1, "Give the network only one of features, text and image.")

    @property
    def for_network(self) -> list[str]:
        """The names of the columns that the network reads."""
        return [name for name in (*self.features, self.text, self.image) if name]

    def require_in(self, table: Columns) -> None:
        """Refuse a table that lacks one of the network's columns."""
        header = table.frame.columns
        for name in self.for_network:
            if column_key(name) not in header:
                hint = suggestion(column_key(name), header)
                raise UserError(f"{table.origin} has no column {name!r} for the network.{hint}")


@dataclass(frozen=True)
class CaseReader:
    """Turns tables into cases, always in the way that the training table settled.

    Attributes:
        binding: Says where each fact's value comes from.
        inputs: The columns for the network.
        encoding: How the feature columns become numbers.
    """

    binding: Binding
    inputs: InputColumns = InputColumns()
    encoding: Encoding | None = None

    @classmethod
    def fitted(cls, table: Columns, rules: RuleBase, inputs: InputColumns) -> "CaseReader":
        """Decide from a training table which facts are left to perception, and measure its features."""
        inputs.require_in(table)
        perceived = perceived_in(rules, table.frame.columns, inputs.for_network, table.origin)
        require(
            not perceived or bool(inputs.for_network),
            f"These facts have no column in {table.origin}, or `source: perception`: {', '.join(perceived[:8])}. "
            "Give them a column or a `when:`, or give a network inputs: --data.features, --data.text or --data.image.",
        )
        reader = cls(Binding(rules, perceived), inputs)
        reader._check(table)
        if inputs.image and not inputs.pixel_range:
            files = (listed_file(Path(table.origin).parent, name) for name in table.text(inputs.image))
            inputs = replace(inputs, pixel_range=range_of_files(files))
        return cls(reader.binding, inputs, measure(table, inputs.features) if inputs.features else None)

    def cases(self, table: Columns, first: int = 0, labelled: bool = True, cache_as: str | None = None) -> Cases:
        """Read a table, or a chunk of one.

        Args:
            table: The rows.
            first: How many rows came before these.
            labelled: Whether to read the label columns.
            cache_as: A name for these rows, under which their decoded images are cached. By default they are not.
        """
        self._check(table)
        observed = self.binding.observe(table)
        labels = self.binding.labels(table) if labelled else np.full_like(observed, np.nan)
        has_ids = column_key(self.inputs.id_column) in table.frame.columns
        names = table.text(self.inputs.id_column) if has_ids else [""] * len(table)
        return Cases(
            ids=torch.arange(first, first + len(table)),
            observed=torch.from_numpy(observed).float().contiguous(),
            labels=torch.from_numpy(labels).float(),
            inputs=self._network_inputs(table, cache_as) if len(table) else None,
            names=[name or position for position, name in enumerate(names, start=first + 1)],
            cells={name: table.text(name) for name in self.binding.input_columns},
        )

    def _check(self, table: Columns) -> None:
        self.binding.check(table.frame.columns, table.origin)
        self.binding.refuse_labels(self.inputs.for_network, "The network")
        self.inputs.require_in(table)
        table.learn_numbers([*self.binding.input_columns, *self.inputs.features])

    def _network_inputs(self, table: Columns, cache_as: str | None) -> Tensor | list[str] | None:
        if self.inputs.features:
            if self.encoding is None:
                raise UserError("The model was not trained on feature columns. Leave out --data.features.")
            return encode(table, self.encoding)
        if self.inputs.image:
            return self._images(table, table.text(self.inputs.image), cache_as)
        return table.text(self.inputs.text) if self.inputs.text else None

    def _images(self, table: Columns, names: list[str], cache_as: str | None) -> Tensor:
        lines = dict(zip(names, table.frame.index, strict=True))
        require("" not in lines, f"{table.origin}, line {lines.get('')}: the column {self.inputs.image!r} is empty.")
        read = functools.partial(
            read_image, size=self.inputs.image_size, channels=self.inputs.channels, pixel_range=self.inputs.pixel_range
        )
        images = listed_images(Path(table.origin), lines, read, cache_as and f"{cache_as} {read.keywords}")
        places = {name: place for place, name in enumerate(lines)}
        return images if len(lines) == len(names) else images[[places[name] for name in names]]

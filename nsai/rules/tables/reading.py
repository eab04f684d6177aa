"""From the rows of a table to `Cases`."""

import functools
import logging
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from nsai.errors import UserError, require, suggestion
from nsai.io.cells import folded
from nsai.io.columns import ColumnType, Table
from nsai.io.image_files import listed_file, listed_images, range_of_files
from nsai.io.images import read_image
from nsai.io.pixel_range import PixelRange
from nsai.rules.cases import Cases
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.tables.binding import Binding, perceived_in
from nsai.rules.tables.features import Encoding, Features, measure
from nsai.rules.tables.stored import PackedConfidences, StoredCases

log = logging.getLogger(__name__)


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

    def require_in(self, table: Table) -> None:
        """Refuse a table that lacks one of the network's columns."""
        header = table.header
        for name in self.for_network:
            if folded(name) not in header:
                hint = suggestion(folded(name), header)
                raise UserError(f"{table.origin} has no column {name!r} for the network.{hint}")


@dataclass(frozen=True)
class CaseReader:
    """Turns tables into cases, always in the way that the training table settled.

    Attributes:
        binding: Says where each fact's value comes from.
        inputs: The columns for the network.
        encoding: How the feature columns become numbers.
        types: The types of the training table's columns.
    """

    binding: Binding
    inputs: InputColumns = InputColumns()
    encoding: Encoding | None = None
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    _noted: set[tuple[str, str]] = field(default_factory=set, compare=False, repr=False)  # so that chunks share a note

    @classmethod
    def fitted(cls, table: Table, rules: RuleBase, inputs: InputColumns) -> "CaseReader":
        """Decide from a training table which facts are left to perception, and measure its features."""
        inputs.require_in(table)
        perceived = perceived_in(rules, table.header, inputs.for_network, table.origin)
        require(
            not perceived or bool(inputs.for_network),
            f"These facts have no column in {table.origin}, or `source: perception`: {', '.join(perceived[:8])}. "
            "Give them a column or a `when:`, or give a network inputs: --data.features, --data.text or --data.image.",
        )
        binding = Binding(rules, perceived)
        binding.check(table.header, table.origin)
        binding.refuse_labels(inputs.for_network, "The network")
        if inputs.image and not inputs.pixel_range:
            files = (listed_file(table.path.parent, name) for name in table.text(inputs.image))
            inputs = replace(inputs, pixel_range=range_of_files(files))
        return cls(binding, inputs, measure(table, inputs.features) if inputs.features else None, table.types)

    def cases(self, table: Table, first: int = 0, labelled: bool = True, cache_as: str | None = None) -> Cases:
        """Read a table whose types are settled, or a chunk of one.

        Args:
            table: The rows.
            first: How many rows came before these.
            labelled: Whether to read the label columns.
            cache_as: A name for these rows, under which their decoded images are cached. By default they are not.
        """
        self._check(table)
        observed = self.binding.observe(table)
        labels = self.binding.labels(table) if labelled else np.full_like(observed, np.nan)
        inputs = self._network_inputs(table, cache_as)
        return Cases(
            ids=torch.arange(first, first + len(table)),
            observed=torch.from_numpy(observed).float().contiguous(),
            labels=torch.from_numpy(labels).float().contiguous(),
            inputs=inputs.select(slice(None)) if isinstance(inputs, Features) else inputs,
            names=table.row_ids(self.inputs.id_column, first),
            cells={name: table.text(name) for name in self.binding.input_columns},
        )

    def stored(self, table: Table, cache_as: str | None = None) -> StoredCases:
        """Read a whole split as `cases` does, without ever holding a number for each row and each fact."""
        self._check(table)
        shape = len(table), len(self.binding.sources)
        return StoredCases(
            observed=PackedConfidences(self.binding.observed_facts(table), shape, default=0),
            labels=PackedConfidences(self.binding.label_columns(table), shape, default=np.nan),
            inputs=self._network_inputs(table, cache_as),
            names=table.row_ids(self.inputs.id_column),
            cells={name: table.column(name) for name in self.binding.input_columns},
        )

    def _check(self, table: Table) -> None:
        self.binding.check(table.header, table.origin)
        self.binding.refuse_labels(self.inputs.for_network, "The network")
        self.inputs.require_in(table)
        if self.encoding is None:
            require(
                not self.inputs.features, "The model was not trained on feature columns. Leave out --data.features."
            )
        else:
            trained, given = list(self.encoding), list(self.inputs.features)
            require(
                set(map(folded, given)) == set(map(folded, trained)),
                f"The model was trained on the features {trained}, and --data.features is {given}. "
                "Give it the same ones, or train a new model.",
            )

    def _network_inputs(self, table: Table, cache_as: str | None) -> Features | Tensor | list[str] | None:
        if not len(table):
            return None
        if self.encoding:
            return self._features(table, self.encoding)
        if self.inputs.image:
            return self._images(table, table.text(self.inputs.image), cache_as)
        if self.inputs.text:
            return [unicodedata.normalize("NFC", text) for text in table.text(self.inputs.text)]
        return None

    def _features(self, table: Table, encoding: Encoding) -> Features:
        features = Features(table, encoding)
        for name, cell in features.unfamiliar.items():
            if (table.origin, name) not in self._noted:
                self._noted.add((table.origin, name))
                known = list(encoding[name]["categories"])[:5]
                log.warning(
                    f"note: most values of the feature {name!r} in {table.origin}, such as {cell[:40]!r}, count as "
                    f"missing, since the model knows only other categories, such as {known}."
                )
        return features

    def _images(self, table: Table, names: list[str], cache_as: str | None) -> Tensor:
        lines = dict(zip(names, table.lines.tolist(), strict=True))
        require("" not in lines, f"{table.origin}, line {lines.get('')}: the column {self.inputs.image!r} is empty.")
        read = functools.partial(
            read_image, size=self.inputs.image_size, channels=self.inputs.channels, pixel_range=self.inputs.pixel_range
        )
        images = listed_images(table.path, lines, read, cache_as and f"{cache_as} {read.keywords}")
        places = {name: place for place, name in enumerate(lines)}
        return images if len(lines) == len(names) else images[[places[name] for name in names]]

"""What the rule learner's DataModules share: reading tables as cases, and batching them."""

import json
import logging
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from nsai.datamodules.base import Data, Split
from nsai.datamodules.batching import Batches
from nsai.errors import UserError, require
from nsai.io.cells import folded
from nsai.io.columns import ColumnType, Table
from nsai.io.pixel_range import PixelRange
from nsai.io.tables import TableFile, TableFormat
from nsai.rules import RuleBase
from nsai.rules.cases import Cases
from nsai.rules.explain.evidence import cases_at_once
from nsai.rules.spec import RuleSpec
from nsai.rules.tables.binding import Binding, column_types, named_columns
from nsai.rules.tables.reading import CaseReader, InputColumns
from nsai.rules.tables.stored import StoredCases
from nsai.rules.tables.unseen import UnseenValues

log = logging.getLogger(__name__)

_EVALUATION_CASES = 512
_FACTS_NAMED = 30


class RuleData(Data):
    """Tables whose columns give facts, labels, and at most one kind of input for the network.

    The rules say which columns are which. A Trainer hands them over; without one, call ``use(rules)`` first.

    Args:
        features: Numeric or categorical columns for the network.
        text: A column of text for it.
        image: A column of image paths for it, counted from the table's folder.
        image_size: Images are resized to a square of this side.
        channels: 1 reads images as grey, 3 as colour.
        id_column: Names each case in predictions, if the table has it.
        batch_size: Cases per training step. Where under half are labelled, labelled ones join each step.
        table: Settles what a table leaves ambiguous.
        pixel_range: The values of black and white in images of more than 8 bits. By default they are measured.
    """

    spec_type = RuleSpec

    def __init__(
        self,
        features: Sequence[str] = (),
        text: str | None = None,
        image: str | None = None,
        image_size: int = 64,
        channels: Literal[1, 3] = 3,
        id_column: str = "id",
        batch_size: int = 64,
        table: TableFormat = TableFormat(),
        pixel_range: tuple[float, float] | None = None,
    ) -> None:
        super().__init__()
        require(batch_size > 1, f"batch_size must be at least 2, not {batch_size}.")
        given_range = pixel_range and PixelRange(*pixel_range)
        self.inputs = InputColumns(tuple(features), text, image, image_size, channels, id_column, given_range)
        self.batch_size, self.table = batch_size, table
        self._rules: RuleBase | None = None
        self._spec: RuleSpec | None = None

    @abstractmethod
    def load(self, split: Split, rules: RuleBase) -> Table:
        """Read one split's table. That of ``val`` may have no rows.

        Splits that are cut from one table should be cut after `typed`, so that they share their types.
        """

    def default_rules(self) -> RuleBase:
        """Return a benchmark's own rules."""
        raise UserError("Name your rule file with --model.rules. With no Trainer, call `data.use(load_rules(path))`.")

    def use(self, knowledge: RuleBase | None = None, spec: RuleSpec | None = None) -> None:
        """Read tables by these rules. With a spec, read them by its rules, perceived facts and feature encoding."""
        self._rules = spec.rules if spec else knowledge
        self._spec = spec

    @property
    def rules(self) -> RuleBase:
        """The rules by which the tables are read."""
        return self._rules or self.remembered("default rules", self.default_rules)

    @property
    def reader(self) -> CaseReader:
        """What turns a table into cases, as a built model's spec or else the training table has settled it."""
        rules, spec = self.rules, self._spec
        if spec is None:
            return self.remembered(("reader", rules), lambda: self._fitted_reader(rules))
        binding = self.remembered(("binding", rules, spec.perceived), lambda: Binding(rules, spec.perceived))
        inputs = replace(self.inputs, pixel_range=self.inputs.pixel_range or spec.pixel_range)
        return CaseReader(binding, inputs, spec.encoding, spec.columns)

    def describe(self) -> RuleSpec:
        """Read the training cases, and return their description."""
        reader = self.reader
        spec = RuleSpec.of(self.stored("train"), self.rules, reader.binding.perceived, reader.encoding, self._spec)
        return spec.model_copy(update={"columns": dict(reader.types), "pixel_range": reader.inputs.pixel_range})

    def cases(self, split: Split) -> Cases:
        """Return a whole split, with a number for each case and each fact."""
        stored = self.stored(split)
        return stored.select(torch.arange(len(stored)))

    def stored(self, split: Split) -> StoredCases:
        """Return a whole split in a compact form, from which batches are cut."""
        reader, rules = self.reader, self.rules
        key = (split, rules, tuple(reader.binding.perceived), json.dumps(reader.encoding), reader.inputs)
        return self.remembered(key, lambda: reader.stored(self._typed_split(split, rules), cache_as=split))

    def train_dataloader(self) -> Batches[Cases]:
        """Return this rank's training batches. Where labels are few, some labelled cases join each."""
        cases = self.stored("train").for_training()  # only explanations need the cells' text
        labelled = cases.labelled.nonzero().view(-1)
        rehearsed = self.batch_size // 2 if 0 < 2 * len(labelled) < len(cases.names) else 0

        def batch(ids: Tensor) -> Cases:
            return cases.select(torch.cat([ids, labelled[torch.randint(max(len(labelled), 1), (rehearsed,))]]))

        return self.shuffled(len(cases.names), self.batch_size, lambda ids: map(batch, ids))

    def val_dataloader(self) -> Batches[Cases] | list[Cases]:
        """Return this rank's validation batches. Training goes without them if no case is labelled."""
        if self.stored("val").labelled.any():
            return self.in_order("val")
        require(not self.trainer or self.trainer.state.fn == "fit", "There are no labelled validation cases.")
        return []

    def test_dataloader(self) -> Batches[Cases]:
        """Return this rank's test batches."""
        require(bool(self.stored("test").labelled.any()), "The test table has no label column, or no labels in it.")
        return self.in_order("test")

    def in_order(self, split: Split) -> Batches[Cases]:
        """Return this rank's part of a split, unshuffled."""
        cases = self.stored(split)
        return self.ordered(len(cases.names), _EVALUATION_CASES, lambda ids: map(cases.select, ids))

    def open(self, path: Path, rules: RuleBase) -> TableFile:
        """Open a user's table."""
        known = named_columns(rules).union(map(folded, [*self.inputs.for_network, self.inputs.id_column]))
        return TableFile(path, known.__contains__, self.table)

    def typed(self, table: Table, rules: RuleBase, is_training: bool = False) -> Table:
        """Settle the types of a whole table's columns, and note any compared value that a training table lacks."""
        table = table.with_types(self._column_types([table], rules))
        if is_training and self.shard.rank == 0:
            UnseenValues(Binding(rules)).look_in(table).report()
        return table

    def read(self, path: Path, rules: RuleBase, chunk_rows: int = _EVALUATION_CASES) -> Iterator[Table]:
        """Read a user's table in chunks, after a first pass that settles the types of its columns."""
        file = self.open(path, rules)
        return file.chunks(chunk_rows, self._column_types(file.chunks(), rules))

    def batches_from(self, path: Path) -> Iterator[Cases]:
        """Read a table to predict on. Any labels in it are left unread."""
        reader, first = self.reader, 0
        size = cases_at_once(self.rules, _EVALUATION_CASES) if self.predict_explanations else _EVALUATION_CASES
        for chunk in self.read(path, self.rules, size):
            yield reader.cases(chunk, first, labelled=False)
            first += len(chunk)

    def _typed_split(self, split: Split, rules: RuleBase) -> Table:
        table = self.load(split, rules)
        return table if table.types else self.typed(table, rules)

    def _column_types(self, chunks: Iterable[Table], rules: RuleBase) -> dict[str, ColumnType]:
        return column_types(chunks, rules, self.inputs.features, self._spec.columns if self._spec else None)

    def _fitted_reader(self, rules: RuleBase) -> CaseReader:
        reader = CaseReader.fitted(self._typed_split("train", rules), rules, self.inputs)
        if (perceived := reader.binding.perceived) and self.shard.rank == 0:
            more = ", ..." if len(perceived) > _FACTS_NAMED else ""
            log.info(f"The network perceives: {', '.join(perceived[:_FACTS_NAMED])}{more}")
        return reader

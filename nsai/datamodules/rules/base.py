"""What the rule engine's DataModules share: from tables to cases, and batching."""

import functools
import logging
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nsai.datamodules.base import Data, Split
from nsai.datamodules.batching import Batches
from nsai.errors import UserError, require, suggestion
from nsai.io.image_files import listed_images
from nsai.io.images import read_image
from nsai.io.tables import TableFormat, column_key
from nsai.rules import RuleBase
from nsai.rules.cases import Cases
from nsai.rules.explain.evidence import cases_at_once
from nsai.rules.tables.binding import Binding, named_columns, perceived_in
from nsai.rules.tables.columns import Columns, read_columns
from nsai.rules.tables.features import encode, measure

log = logging.getLogger(__name__)


_EVALUATION_CASES = 512


class RuleData(Data):
    """Tables whose columns give facts, labels, and at most one kind of input for the network.

    Args:
        features: Numeric or categorical columns for the network.
        text: A column of text for it.
        image: A column of image paths for it, counted from the table's folder.
        image_size: Images are resized to a square of this side.
        channels: 1 reads images as grey, 3 as colour.
        id_column: Names each case in predictions, if the table has it.
        batch_size: Cases a training step. Where under half are labelled, labelled ones join each step.
        table: Settles what a table leaves ambiguous.
    """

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
    ) -> None:
        super().__init__()
        require(sum(map(bool, [features, text, image])) <= 1, "Give the network only one of features, text and image.")
        require(batch_size > 1, f"batch_size must be at least 2, not {batch_size}.")
        self.features, self.text, self.image = list(features), text, image
        self.image_size, self.channels, self.id_column = image_size, channels, id_column
        self.batch_size, self.table = batch_size, table
        self.network_columns = [name for name in (*features, text, image) if name]

    @abstractmethod
    def load(self, split: Split, rules: RuleBase) -> Columns:
        """One split's table. That of ``val`` may have no rows."""

    def default_rules(self) -> RuleBase:
        raise UserError("Name your rule file with --model.rules.")

    def bind(self, rules: RuleBase) -> Binding:
        """Decide from the training table which facts are left to perception."""
        columns = self.load("train", rules)
        self._require_network_columns(columns)
        perceived = perceived_in(rules, columns.frame.columns, self.network_columns, columns.origin)
        require(
            not perceived or bool(self.network_columns),
            f"These facts have no column in {columns.origin}, or `source: perception`: {', '.join(perceived[:8])}. "
            "Give them a column or a `when:`, or give a network inputs: --data.features, --data.text or --data.image.",
        )
        if perceived and self.shard.rank == 0:
            log.info(f"The network perceives: {', '.join(perceived[:30])}{', ...' * (len(perceived) > 30)}")
        return Binding(rules, perceived)

    def cases(self, split: Split, binding: Binding | None = None) -> Cases:
        binding = binding or self._binding
        return self.remembered(
            (split, binding.base, *binding.perceived),
            lambda: self._cases_of(self.load(split, binding.base), binding, split),
        )

    def sample(self) -> Cases:
        """Training cases from all over the table, the same each time."""
        cases = self.cases("train")
        return cases.select(torch.linspace(0, len(cases.ids) - 1, min(len(cases.ids), _EVALUATION_CASES)).long())

    def train_dataloader(self) -> Batches[Cases]:
        cases = self.cases("train")
        labelled, bare = cases.labelled.nonzero().view(-1), cases._replace(cells={})
        rehearsed = self.batch_size // 2 if 2 * len(labelled) < len(cases.ids) else 0
        return self.shuffled(
            lambda ids: bare.select(torch.cat([ids, labelled[torch.randint(len(labelled), (rehearsed,))]])),
            len(cases.ids),
            self.batch_size,
        )

    def val_dataloader(self) -> Batches[Cases] | list[Cases]:
        if self.cases("val").labelled.any():
            return self.in_order("val")
        require(bool(self.trainer and self.trainer.state.fn == "fit"), "There are no labelled validation cases.")
        return []

    def test_dataloader(self) -> Batches[Cases]:
        require(bool(self.cases("test").labelled.any()), "The test table has no label column, or no labels in it.")
        return self.in_order("test")

    def in_order(self, split: Split) -> Batches[Cases]:
        """This rank's share of the split."""
        cases = self.cases(split)
        return self.ordered(cases.select, len(cases.ids), _EVALUATION_CASES)

    def read(self, path: Path, rules: RuleBase, chunk_rows: int = _EVALUATION_CASES) -> Iterator[Columns]:
        known = named_columns(rules) | set(map(column_key, self.network_columns))
        return read_columns(path, known, self.table, chunk_rows)

    def batches_from(self, path: Path) -> Iterator[Cases]:
        first, rules = 0, self._binding.base
        explained = self.learners("explains", bool, "a RuleLearner")
        for columns in self.read(
            path, rules, cases_at_once(rules, _EVALUATION_CASES) if explained else _EVALUATION_CASES
        ):
            yield self._cases_of(columns, self._binding, first=first)
            first += len(columns)

    @property
    def _binding(self) -> Binding:
        return self.learners("binding", Binding, "a RuleLearner")

    def _cases_of(self, columns: Columns, binding: Binding, split: Split | None = None, first: int = 0) -> Cases:
        binding.check(columns.frame.columns, columns.origin)
        binding.refuse_labels(self.network_columns, "The network")
        self._require_network_columns(columns)
        columns.learn_numbers([*binding.input_columns, *self.features])
        observed = binding.observe(columns)
        labels = binding.labels(columns) if split else np.full_like(observed, np.nan)
        named = column_key(self.id_column) in columns.frame.columns
        given = columns.text(self.id_column) if named else [""] * len(columns)
        return Cases(
            ids=torch.arange(first, first + len(columns)),
            observed=torch.from_numpy(observed).float().contiguous(),
            labels=torch.from_numpy(labels).float(),
            inputs=self._inputs(columns, split) if len(columns) else None,
            names=[name or position for position, name in enumerate(given, start=first + 1)],
            cells={name: columns.text(name) for name in binding.input_columns},
        )

    def _inputs(self, columns: Columns, split: Split | None) -> Tensor | list[str] | None:
        if self.features:
            if "encoding" not in self.preprocessing:
                self.preprocessing["encoding"] = measure(columns, self.features)
            return encode(columns, self.preprocessing["encoding"])
        if self.image:
            return self._images(columns, columns.text(self.image), split)
        return columns.text(self.text) if self.text else None

    def _images(self, columns: Columns, names: list[str], split: Split | None) -> Tensor:
        lines = dict(zip(names, columns.frame.index, strict=True))
        require("" not in lines, f"{columns.origin}, line {lines.get('')}: the column {self.image!r} is empty.")
        read = functools.partial(read_image, size=self.image_size, channels=self.channels)
        images = listed_images(Path(columns.origin), lines, read, split and f"{split} {read.keywords}")
        places = {name: place for place, name in enumerate(lines)}
        return images if len(lines) == len(names) else images[[places[name] for name in names]]

    def _require_network_columns(self, columns: Columns) -> None:
        header = columns.frame.columns
        for name in self.network_columns:
            if column_key(name) not in header:
                raise UserError(
                    f"{columns.origin} has no column {name!r} for the network.{suggestion(column_key(name), header)}"
                )

"""What the abduction DataModules share: batching, augmentation and the input of ``predict``."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nsai.abduction import Batch, Examples, Reasoner
from nsai.abduction.examples import ABSENT
from nsai.abduction.inputs.manifest import Manifest
from nsai.abduction.inputs.rows import Row, examples_of
from nsai.datamodules.augmentation import Augmentation
from nsai.datamodules.base import Data, Split
from nsai.datamodules.batching import Batches
from nsai.errors import UserError, require
from nsai.io.archives import files_under
from nsai.io.images import is_image
from nsai.io.tables import TableFormat

_TRAINING_INPUTS = 128
_EVALUATION_INPUTS = 1024
_PREDICTED_EXAMPLES = 128


class AbductionData(Data):
    """Examples as resident tensors, cut into whole batches.

    Args:
        batch_size: Examples a training step. By default, as many as hold about 128 inputs.
        augmentation: Distortions of the training images.
        rehearsal: How many labelled inputs, if there are any, join each training step.
        table: Settles what a CSV file leaves ambiguous.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        augmentation: Augmentation = Augmentation(),
        rehearsal: int = 16,
        table: TableFormat = TableFormat(),
    ) -> None:
        super().__init__()
        require(batch_size is None or batch_size > 0, f"batch_size must be at least 1, not {batch_size}.")
        require(rehearsal >= 0, f"rehearsal must be at least 0, not {rehearsal}.")
        self.batch_size, self.augmentation, self.rehearsal, self.table = batch_size, augmentation, rehearsal, table

    @abstractmethod
    def load(self, split: Split) -> Examples:
        """Read or make one split."""

    def symbol_image(self, path: Path) -> Tensor:
        """The input for a file that shows one symbol."""
        raise UserError(f"{path} is an image, and {type(self).__name__} does not read image files.")

    def picture_inputs(self, path: Path) -> list[Tensor]:
        """The inputs for a picture that ``predict`` is given by itself."""
        return [self.symbol_image(path)]

    @property
    def reasoner(self) -> Reasoner:
        return self.learners("reasoner", Reasoner, "an AbductiveLearner")

    def examples(self, split: Split) -> Examples:
        """The split, with labels in the terms of the knowledge that is being trained with."""
        examples = self.remembered(split, lambda: self.load(split))
        return examples.in_terms_of(self.reasoner.symbols) if self.trainer else examples

    def train_dataloader(self) -> Batches[Batch]:
        examples = self.examples("train")
        size = self.batch_size or _holding(_TRAINING_INPUTS, examples)
        return self.shuffled(
            lambda ids: examples.batch(ids)._replace(rehearsal=examples.rehearsal(self.rehearsal)), len(examples), size
        )

    def val_dataloader(self) -> Batches[Batch]:
        return self.in_order("val")

    def test_dataloader(self) -> Batches[Batch]:
        return self.in_order("test")

    def in_order(self, split: Split) -> Batches[Batch]:
        """This rank's share of the split."""
        examples = self.examples(split)
        return self.ordered(examples.batch, len(examples), _holding(_EVALUATION_INPUTS, examples))

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if not (self.trainer and self.trainer.training):
            return batch
        rehearsal = batch.rehearsal and batch.rehearsal._replace(inputs=self.augmentation(batch.rehearsal.inputs))
        return batch._replace(inputs=self.augmentation(batch.inputs), rehearsal=rehearsal)

    def manifest(self, path: Path) -> Manifest:
        features = self.preprocessing.setdefault("features", [])
        return Manifest(path, self.reasoner, self.table, self.symbol_image, features)

    def batches_from(self, path: Path) -> Iterator[Batch]:
        pictured = path.is_dir() or is_image(path)
        rows = self._picture_rows(path) if pictured else iter(self.manifest(path))
        while chunk := list(itertools.islice(rows, _PREDICTED_EXAMPLES)):
            batch = examples_of(chunk, self.reasoner.symbols).batch(torch.arange(len(chunk)))
            # A picture of one symbol is classified, with no knowledge about whole examples.
            yield batch._replace(lengths=[0 if n == 1 else n for n in batch.lengths]) if pictured else batch

    def _picture_rows(self, path: Path) -> Iterator[Row]:
        pictures = [file for file in files_under(path) if is_image(file)]
        require(bool(pictures), f"There are no images in {path}.")
        for picture in pictures:
            inputs = self.picture_inputs(picture)
            name = picture.relative_to(path).as_posix() if path.is_dir() else picture.name
            yield Row(name, list(inputs), [ABSENT] * len(inputs), None)


def _holding(inputs: int, examples: Examples) -> int:
    return max(round(inputs * len(examples) / int((examples.slots != ABSENT).sum())), 1)

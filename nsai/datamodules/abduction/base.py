"""What the abduction DataModules share: batching, augmentation and the input of ``predict``."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nsai.abduction import AbductionSpec, Batch, Examples, KnowledgeBase, Reasoner
from nsai.abduction.examples import ABSENT
from nsai.abduction.inputs.manifest import Manifest
from nsai.abduction.inputs.rows import Row, examples_of
from nsai.abduction.knowledge import Symbol
from nsai.datamodules.augmentation import Augmentation
from nsai.datamodules.base import Data, Split
from nsai.datamodules.batching import Batches
from nsai.errors import UserError, require
from nsai.io.archives import files_under
from nsai.io.images import is_image
from nsai.io.pixel_range import EIGHT_BITS, PixelRange
from nsai.io.tables import TableFormat

_TRAINING_INPUTS = 128
_EVALUATION_INPUTS = 1024
_PREDICTED_EXAMPLES = 128


class AbductionData(Data):
    """Examples that are held as tensors, from which each batch is cut by one index operation.

    Args:
        batch_size: Examples per training step. By default, as many as hold about 128 inputs.
        augmentation: Distortions of the training images.
        rehearsal: How many labelled inputs, if there are any, join each training step.
        table: Settles what a CSV file leaves ambiguous.
    """

    spec_type = AbductionSpec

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
        self._reasoner: Reasoner | None = None
        self._spec: AbductionSpec | None = None

    @abstractmethod
    def load(self, split: Split) -> Examples:
        """Read or make one split."""

    def training_features(self) -> tuple[str, ...]:
        """Return the names that the training data gives to an input's features, if it names them."""
        return ()

    def training_range(self) -> PixelRange | None:
        """Settle the range of the training images, which in the benchmarks have 8 bits."""
        return EIGHT_BITS

    @property
    def range_in_use(self) -> PixelRange | None:
        """The range by which images are scaled: the model's, or else that of the training images."""
        return self._spec.pixel_range if self._spec else self.remembered("range", self.training_range)

    def symbol_image(self, path: Path) -> Tensor:
        """Read a file that shows one symbol as the network's input."""
        raise UserError(f"{path} is an image, and {type(self).__name__} does not read image files.")

    def picture_inputs(self, path: Path) -> list[Tensor]:
        """Read a picture that ``predict`` is given by itself as the inputs of one example."""
        return [self.symbol_image(path)]

    def use(self, knowledge: KnowledgeBase | Reasoner | None = None, spec: AbductionSpec | None = None) -> None:
        """Give labels as indices into this knowledge's symbols, and features in the order of ``spec``."""
        self._reasoner = Reasoner(knowledge) if isinstance(knowledge, KnowledgeBase) else knowledge
        self._spec = spec

    def describe(self) -> AbductionSpec:
        """Read the training examples, and return their description."""
        examples = self.examples("train")
        self.batch_size = self._batch_size_for(examples)  # Lightning's BatchSizeFinder needs a number to start from
        return AbductionSpec.of(examples, self._reasoner, self._features, self.range_in_use)

    def _batch_size_for(self, examples: Examples) -> int:
        return self.batch_size or _examples_holding(_TRAINING_INPUTS, examples)

    def examples(self, split: Split) -> Examples:
        """Return a whole split. Its labels are indices into the knowledge's symbols, or with no knowledge its own."""
        examples = self.remembered((split, self.range_in_use, *self.reading_key), lambda: self.load(split))
        return examples.in_terms_of(self._symbols) if self._reasoner else examples

    @property
    def reading_key(self) -> tuple[Any, ...]:
        """All that `load` depends on besides the DataModule's own settings."""
        return ()

    def train_dataloader(self) -> Batches[Batch]:
        """Return this rank's training batches, each with its rehearsal of labelled inputs."""
        examples = self.examples("train")

        def batch(ids: Tensor) -> Batch:
            return examples.batch(ids)._replace(rehearsal=examples.rehearsal(self.rehearsal))

        return self.shuffled(len(examples), self._batch_size_for(examples), lambda ids: map(batch, ids))

    def val_dataloader(self) -> Batches[Batch] | list[Batch]:
        """Return this rank's validation batches. Training goes without them if no example is held out."""
        if len(self.examples("val")):
            return self.in_order("val")
        require(not self.trainer or self.trainer.state.fn == "fit", "No example is held out. Set --data.val.")
        return []

    def test_dataloader(self) -> Batches[Batch]:
        """Return this rank's test batches."""
        return self.in_order("test")

    def in_order(self, split: Split) -> Batches[Batch]:
        """Return this rank's part of a split, unshuffled."""
        examples = self.examples(split)
        size = _examples_holding(_EVALUATION_INPUTS, examples)
        return self.ordered(len(examples), size, lambda ids: map(examples.batch, ids))

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Augment a training batch, on its device."""
        if not (self.trainer and self.trainer.training):
            return batch
        rehearsal = batch.rehearsal and batch.rehearsal._replace(inputs=self.augmentation(batch.rehearsal.inputs))
        return batch._replace(inputs=self.augmentation(batch.inputs), rehearsal=rehearsal)

    def manifest(self, path: Path) -> Manifest:
        """Open a user's list of examples."""
        trained = self._spec.columns if self._spec else None
        return Manifest(path, self._reasoner, self.table, self.symbol_image, self._features, trained)

    def batches_from(self, path: Path) -> Iterator[Batch]:
        """Read a list of examples, an image or a folder of images."""
        pictures = path.is_dir() or is_image(path)
        manifest = self.manifest(path)
        rows = self._picture_rows(path) if pictures else iter(manifest)
        while chunk := list(itertools.islice(rows, _PREDICTED_EXAMPLES)):
            batch = examples_of(chunk, manifest.symbols).batch(torch.arange(len(chunk)))
            if pictures:  # a picture of one symbol is classified, with no knowledge about whole examples
                batch = batch._replace(lengths=[0 if length == 1 else length for length in batch.lengths])
            yield batch

    @property
    def _symbols(self) -> Sequence[Symbol]:
        return self._reasoner.symbols if self._reasoner else ()

    @property
    def _features(self) -> tuple[str, ...]:
        return self._spec.features if self._spec else self.remembered("features", self.training_features)

    def _picture_rows(self, path: Path) -> Iterator[Row]:
        pictures = [file for file in files_under(path) if is_image(file)]
        require(bool(pictures), f"There are no images in {path}.")
        for picture in pictures:
            inputs = self.picture_inputs(picture)
            name = picture.relative_to(path).as_posix() if path.is_dir() else picture.name
            yield Row(name, list(inputs), [ABSENT] * len(inputs), None)


def _examples_holding(inputs: int, examples: Examples) -> int:
    """Return how many examples hold about that many inputs."""
    return max(round(inputs * len(examples) / int((examples.slots != ABSENT).sum())), 1)

"""What the DataModules of logic programs share."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from nsai.datamodules.augmentation import Augmentation
from nsai.datamodules.base import Data, Split
from nsai.datamodules.batching import Batches
from nsai.errors import UserError, require
from nsai.io.images import read_image
from nsai.io.pixel_range import EIGHT_BITS, PixelRange
from nsai.io.tables import TableFormat
from nsai.logic.learning import Batch, Budgets, Example, Knowledge, ProgramSpec
from nsai.logic.learning.files import ExampleFile


class ProgramData(Data):
    """The base of the DataModules whose examples ask a program a question.

    Args:
        batch_size: Examples per training step, on each device.
        eval_batch_size: Examples per step of evaluation. By default, `batch_size`.
        augmentation: Random distortions of the training images.
        table: Settles what a table leaves ambiguous.
    """

    spec_type = ProgramSpec
    image_size: int = 28
    channels: Literal[1, 3] = 1

    def __init__(
        self,
        batch_size: int = 32,
        eval_batch_size: int | None = None,
        augmentation: Augmentation = Augmentation(),
        table: TableFormat = TableFormat(),
    ) -> None:
        super().__init__()
        require(batch_size > 0 and (eval_batch_size is None or eval_batch_size > 0), "A batch size must be at least 1.")
        self.batch_size, self.eval_batch_size, self.augmentation = batch_size, eval_batch_size, augmentation
        self.table = table
        self._program: Knowledge | None = None
        self._budgets = Budgets()
        self._spec: ProgramSpec | None = None

    # What a subclass supplies.

    @abstractmethod
    def load(self, split: Split) -> Sequence[Example]:
        """Read or make the examples of a split."""

    def own_program(self) -> str | None:
        """Return the name of the program in ``configs/logic/files`` that a benchmark comes with."""
        return None

    @property
    def range_in_use(self) -> PixelRange | None:
        """The range by which images are scaled: the model's, or else that of the benchmarks' images."""
        return self._spec.pixel_range if self._spec else EIGHT_BITS

    # The learner's side.

    def use(self, knowledge: Any = None, spec: Any = None) -> None:
        """Take the learner's program and budgets, and the spec of its layers if it has any yet."""
        program, self._budgets = knowledge or (None, self._budgets)
        self._program, self._spec = program or self._program, spec

    @property
    def program(self) -> Knowledge:
        """The learner's program, or else the benchmark's own."""
        if self._program is None:
            if (name := self.own_program()) is None:
                raise UserError("Name your program with --model.program, or pass it as `ProgramLearner(program)`.")
            text = (files("nsai.configs") / "logic/files" / name).read_text(encoding="utf-8")
            self._program = Knowledge(text, name, self._budgets)
        return self._program

    def examples(self, split: Split) -> Sequence[Example]:
        """Return a whole split."""
        return self.remembered((split, self.program.text), lambda: self.load(split))

    def describe(self) -> ProgramSpec:
        """Compile the training examples, and return their description."""
        return ProgramSpec.of(self.examples("train"), self.program, self.range_in_use)

    # Loaders.

    def train_dataloader(self) -> Batches[Batch]:
        """Return this rank's training batches, with their images augmented."""
        examples = self.examples("train")
        return self.shuffled(len(examples), self.batch_size, lambda ids: map(self._augmented, _batches(examples, ids)))

    def val_dataloader(self) -> Iterable[Batch]:
        """Return this rank's validation batches."""
        return self._in_order("val") if self.examples("val") else []

    def test_dataloader(self) -> Batches[Batch]:
        """Return this rank's test batches."""
        return self._in_order("test")

    def batches_from(self, path: Path) -> Iterator[Batch]:
        """Read a file of examples as a stream."""
        examples = iter(self.example_file(path, self._spec))
        while chunk := list(itertools.islice(examples, self.eval_batch_size or self.batch_size)):
            yield Batch.of(chunk)

    def example_file(self, path: Path, like: ProgramSpec | ExampleFile | None) -> ExampleFile:
        """Open a file of examples, whose features and columns are to be read as those of ``like`` were."""

        def read(file: Path) -> Tensor:
            return read_image(file, self.image_size, self.channels, self.range_in_use)

        trained = (like.features, like.columns) if like else ()
        return ExampleFile(path, self.program, read, self.table, *trained)

    def _in_order(self, split: Split) -> Batches[Batch]:
        examples = self.examples(split)
        return self.ordered(len(examples), self.eval_batch_size or self.batch_size, lambda ids: _batches(examples, ids))

    def _augmented(self, batch: Batch) -> Batch:
        return replace(batch, stacks=[self.augmentation(stack) if stack.ndim == 4 else stack for stack in batch.stacks])


def _batches(examples: Sequence[Example], ids: Iterable[Tensor]) -> Iterator[Batch]:
    return (Batch.of([examples[index] for index in batch.tolist()]) for batch in ids)

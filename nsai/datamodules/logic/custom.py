"""The user's own examples for a logic program."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from nsai.datamodules.base import Split, split_file
from nsai.datamodules.logic.base import ProgramData
from nsai.datamodules.splits import Inputs, content_keys, held_out_apart, report_division, report_overlap
from nsai.errors import require
from nsai.io.image_files import range_of_files
from nsai.io.pixel_range import EIGHT_BITS, PixelRange
from nsai.logic.learning import Example, ProgramSpec
from nsai.logic.learning.files import ExampleFile


class ProgramFiles(ProgramData):
    """Examples in JSON Lines, CSV, Excel or Parquet files: facts, image files and rows of features.

    Args:
        train: The examples to train on.
        val: By default, a share of ``train`` is held out.
        test: Needed only by ``nsai test``.
        val_fraction: That share. With 0, all examples train and none validates.
        seed: Draws it.
        image_size: Images are resized to a square of this side.
        channels: 1 reads images as grey, 3 as colour.
        pixel_range: The values of black and white in images of more than 8 bits. By default they are measured.
    """

    def __init__(
        self,
        train: Path | None = None,
        val: Path | None = None,
        test: Path | None = None,
        val_fraction: float = 0.1,
        seed: int = 0,
        image_size: int = 28,
        channels: Literal[1, 3] = 1,
        pixel_range: tuple[float, float] | None = None,
        **batching: Any,
    ) -> None:
        super().__init__(**batching)
        require(image_size > 0, f"image_size must be at least 1, not {image_size}.")
        self.files = {"train": train, "val": val, "test": test}
        self.val_fraction, self.seed = val_fraction, seed
        self.image_size, self.channels = image_size, channels
        self._given_range = pixel_range and PixelRange(*pixel_range)

    @property
    def range_in_use(self) -> PixelRange | None:
        """The range that was given, or else the model's, or else that of the training images."""
        if self._given_range or self._spec:
            return self._given_range or super().range_in_use
        return self.remembered("range", lambda: range_of_files(self._file("train").image_files()) or EIGHT_BITS)

    def describe(self) -> ProgramSpec:
        """Compile the training examples, and return their description with the way in which their file was read."""
        if self.files["val"]:
            report_overlap(_input_keys(self.examples("train")), _input_keys(self.examples("val")))
        spec, file = super().describe(), self._file("train")
        return spec.model_copy(update={"features": tuple(file.features), "columns": file.columns})

    def load(self, split: Split) -> Sequence[Example]:
        """Read a split's file, or hold a part of the training file out."""
        if split == "test" or self.files["val"]:
            return self._read(split)
        return self.remembered(("held out", self.program.text), self._held_out)[split == "val"]

    def _held_out(self) -> list[list[Example]]:
        examples = self._read("train")
        if self.val_fraction == 0:
            return [examples, []]
        has_result = np.array([example.result is not None for example in examples])
        if has_result.sum() < 2:
            return [examples, []]
        no_classes = np.zeros((len(examples), 0), dtype=bool)
        division = held_out_apart(_input_keys(examples), no_classes, self.val_fraction, self.seed, has_result)
        report_division(division, len(examples))
        return [[examples[index] for index in side.tolist()] for side in division]

    def _read(self, split: Split) -> list[Example]:
        if split == "val" and self._spec is None:
            self.examples("train")  # which settles the order of the features
        return self._file(split).whole(
            f"{type(self).__qualname__} {self.image_size} {self.channels} {self.range_in_use!r}"
        )

    def _file(self, split: Split) -> ExampleFile:
        path = split_file(self.files[split], split, "file of examples")
        like = self._file("train") if self._spec is None and split != "train" else self._spec
        return self.remembered(("file", split, self.program.text), lambda: self.example_file(path, like))


def _input_keys(examples: Sequence[Example]) -> Inputs:
    """Give each example the keys of its inputs' contents, or a key of its own if it has no inputs."""
    alike: dict[object, dict[int, Tensor]] = defaultdict(dict)  # an image that many examples name is one object
    for tensor in (tensor for example in examples for tensor in example.inputs.values()):
        alike[tensor.shape, tensor.dtype][id(tensor)] = tensor
    keys: dict[int, Hashable] = {}
    for tensors in alike.values():
        keys.update(zip(tensors, content_keys(torch.stack(list(tensors.values()))), strict=True))
    return [[keys[id(tensor)] for tensor in example.inputs.values()] or [object()] for example in examples]

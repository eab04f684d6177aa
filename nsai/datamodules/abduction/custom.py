"""The user's own examples."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from nsai.abduction import AbductionSpec, Examples
from nsai.abduction.examples import ABSENT
from nsai.abduction.inputs.manifest import Manifest
from nsai.abduction.inputs.rows import examples_of
from nsai.datamodules.abduction.base import AbductionData
from nsai.datamodules.base import Split, split_file
from nsai.datamodules.splits import Inputs, content_keys, held_out_apart, report_division, report_overlap
from nsai.errors import UserError, require
from nsai.io.image_files import range_of_files
from nsai.io.images import read_image
from nsai.io.pixel_range import EIGHT_BITS, PixelRange, range_of_tensors, scaled_tensors


class AbductionTensors(AbductionData):
    """Examples that are already in memory.

    Args:
        train: The examples to train on.
        val: By default, a share of ``train`` is held out.
        test: Needed only to test.
        val_fraction: That share. With 0 there is no validation.
        seed: Draws it.
    """

    def __init__(
        self,
        train: Examples,
        val: Examples | None = None,
        test: Examples | None = None,
        val_fraction: float = 0.1,
        seed: int = 0,
        **batching: Any,
    ) -> None:
        super().__init__(**batching)
        self._training_inputs = train.inputs
        if val is None:
            train, val = _hold_out(train, val_fraction, seed)
        else:
            report_overlap(_input_keys(train), _input_keys(val))
        self._given = {"train": train, "val": val, "test": test}

    def load(self, split: Split) -> Examples:
        """Return the examples that were given for a split."""
        if (examples := self._given[split]) is None:
            raise UserError("There is nothing to test on. Pass `test=`.")
        return replace(examples, inputs=scaled_tensors(examples.inputs, self.range_in_use))

    def training_range(self) -> PixelRange | None:
        """Settle the range of the training inputs, if they are images."""
        return range_of_tensors(self._training_inputs)


class AbductionFiles(AbductionData):
    """Examples listed in CSV, Excel, Parquet or JSON Lines files, as image files or rows of features.

    Args:
        train: The list of examples to train on.
        val: By default, a share of ``train`` is held out.
        test: Needed only by ``nsai test``.
        val_fraction: That share. With 0 there is no validation.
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

    def training_range(self) -> PixelRange | None:
        """Settle the range of the images that the training file lists."""
        return range_of_files(self.manifest(self._file("train")).image_files()) if self.files["train"] else EIGHT_BITS

    @property
    def range_in_use(self) -> PixelRange | None:
        """The range that was given, or else the model's, or else that of the training images."""
        return self._given_range or super().range_in_use

    def symbol_image(self, path: Path) -> Tensor:
        """Read an image file at the configured size."""
        return read_image(path, self.image_size, self.channels, self.range_in_use)

    def describe(self) -> AbductionSpec:
        """Read the training examples, and return their description with the types of their columns."""
        if self.files["val"]:
            report_overlap(_input_keys(self.examples("train")), _input_keys(self.examples("val")))
        return super().describe().model_copy(update={"columns": self._training_manifest().column_types()})

    def training_features(self) -> tuple[str, ...]:
        """Return the feature names of the first training example."""
        if self.files["train"] is None:
            return ()
        return self._training_manifest().feature_names()

    def _training_manifest(self) -> Manifest:
        path, trained = self._file("train"), self._spec.columns if self._spec else None
        return self.remembered(path, lambda: Manifest(path, None, self.table, self.symbol_image, trained=trained))

    @property
    def reading_key(self) -> tuple[Any, ...]:
        """A file is read in the terms of the knowledge's symbols, and with its features in the model's order."""
        return tuple(self._symbols), self._features

    def load(self, split: Split) -> Examples:
        """Read a split's file, or hold a part of the training file out."""
        if split == "test" or self.files["val"]:
            return self._read(split)
        train, val = self.remembered(
            ("held out", self.range_in_use, *self.reading_key),
            lambda: _hold_out(self._read("train"), self.val_fraction, self.seed),
        )
        return val if split == "val" else train

    def _read(self, split: Split) -> Examples:
        manifest = self.manifest(self._file(split))
        rows = manifest.whole(f"{type(self).__qualname__} {self.image_size} {self.channels} {self.range_in_use!r}")
        return examples_of(rows, manifest.symbols)

    def _file(self, split: Split) -> Path:
        return split_file(self.files[split], split, "file of examples")


def _hold_out(examples: Examples, share: float, seed: int) -> tuple[Examples, Examples]:
    """Return the examples to train on and those to validate on, with the guarantees of `held_out_apart`."""
    if share == 0:
        return examples, examples.select(torch.arange(0))
    rows, slots = ((examples.slots != ABSENT) & (examples.labels != ABSENT)).nonzero().T
    labels = np.zeros((len(examples), len(examples.symbols)), dtype=bool)
    labels[rows.numpy(), examples.labels[rows, slots].numpy()] = True

    # Lone labelled symbols are few and precious, and an example with no result and no label says little. So those
    # are held out only if there is nothing else.
    whole = np.array(examples.lengths) > 0
    has_result = np.array([result is not None for result in examples.results])
    preferred = [whole & (has_result | labels.any(axis=1)) & has_result.any(), whole]
    eligible = next((mask for mask in preferred if mask.sum() > 1), None)

    division = held_out_apart(_input_keys(examples), labels, share, seed, eligible)
    report_division(division, len(examples))
    return examples.select(division.train), examples.select(division.val)


def _input_keys(examples: Examples) -> Inputs:
    keys = content_keys(examples.inputs)
    return [[keys[place] for place in places if place != ABSENT] for places in examples.slots.tolist()]

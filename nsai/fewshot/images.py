"""Sets of images, and batches of them."""

import functools
import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nsai.errors import require
from nsai.fewshot.episodes import Trials
from nsai.io.pixel_range import PixelRange
from nsai.transfer import to_device

_BATCH_PIXELS = 2**20


@dataclass(frozen=True)
class ImageSet:
    """Labelled images. An image's id is its place."""

    images: Tensor  # [images, channels, height, width], as bytes or in [0, 1]; may be mapped from a file
    labels: Tensor  # [images], places in `classes`
    classes: Sequence[str]
    names: Sequence[str] = ()  # of the images, where a user would know them
    pixel_range: PixelRange | None = None  # by which `images` were scaled; without one, `enrol` scales them

    def __len__(self) -> int:
        return len(self.labels)

    def require_every_class(self) -> None:
        """Refuse a set that cannot give each of its classes a prototype."""
        require(
            isinstance(self.images, Tensor) and isinstance(self.labels, Tensor) and len(self.images) == len(self),
            "An ImageSet takes a tensor of images, and a tensor with each one's position in `classes`.",
        )
        found = self.labels.unique().tolist()
        require(
            found == list(range(len(self.classes))),
            f"Each of the {len(self.classes)} classes needs an image, and labels count from 0. They are {found}.",
        )

    @functools.cached_property
    def digest(self) -> str:
        """A hash that changes with any pixel, label or name."""
        digest = hashlib.sha256(self.images.contiguous().numpy().data)
        digest.update(repr((self.labels.tolist(), self.classes, self.names)).encode())
        return digest.hexdigest()

    def are_copies(self, ids: Tensor, of: Tensor) -> Tensor:
        """Say for each of the images ``ids`` whether one of the images ``of`` has the same pixels and class."""
        pixels, labels = self.images.contiguous().numpy(), self.labels.tolist()
        originals = {(labels[one], zlib.crc32(pixels[one])): one for one in of.tolist()}
        twins = {one: originals.get((labels[one], zlib.crc32(pixels[one]))) for one in ids.tolist()}
        return torch.tensor(
            [twin is not None and np.array_equal(pixels[one], pixels[twin]) for one, twin in twins.items()]
        )


@dataclass(frozen=True)
class EvaluationSet:
    """A split to score: its images, and the episodes that are drawn from them."""

    images: ImageSet
    trials: Mapping[str, Trials]  # by the ending of their scores' names; the main ones have the ending ""
    corrupted: bool = False  # whether the batches hold damaged copies of the images


class ImageBatch(NamedTuple):
    """The batch of one validation or test step."""

    ids: Tensor  # [images]
    images: Tensor  # [images, channels, height, width]
    split: EvaluationSet | None = None  # the split that the ids are places in; a user's DataLoader has none
    labels: tuple[str, ...] = ()  # without a split, each image's class
    way_and_shot: tuple[int, int] = (0, 0)  # without a split, those of the episodes to draw

    def to(self, device: torch.device) -> Self:
        """Move the batch's own tensors to a device, and leave the split where it is."""
        return self._replace(ids=to_device(self.ids, device), images=to_device(self.images, device))


class Queries(NamedTuple):
    """The batch of one prediction step."""

    names: Sequence[str | int]
    images: Tensor  # [images, channels, height, width]
    support: ImageSet | None = None  # the classes to choose among, in place of those that the model holds
    pixel_range: PixelRange | None = None  # by which `images` were scaled; without one, the model scales them

    def to(self, device: torch.device) -> Self:
        """Move the images to a device, and leave the support where it is."""
        return self._replace(images=to_device(self.images, device))


def images_at_once(side: int) -> int:
    """Return the batch size of evaluation and prediction for images of this side."""
    return max(_BATCH_PIXELS // side**2, 1)

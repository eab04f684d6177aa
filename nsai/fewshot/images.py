"""Sets of images, and batches of them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

_BATCH_PIXELS = 2**20


@dataclass(frozen=True)
class ImageSet:
    """Labelled images. An image's id is its place."""

    images: Tensor  # [images, channels, height, width], as bytes or in [0, 1]; may be mapped from a file
    labels: Tensor  # [images], places in `classes`
    classes: Sequence[str]
    names: Sequence[str] = ()  # of the images, where a user would know them

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def digest(self) -> str:
        """Changes with any pixel, label or name."""
        digest = hashlib.sha256(self.images.contiguous().numpy().data)
        digest.update(repr((self.labels.tolist(), self.classes, self.names)).encode())
        return digest.hexdigest()


class ImageBatch(NamedTuple):
    """One step of validation or test."""

    ids: Tensor  # [images]
    images: Tensor  # [images, channels, height, width]


class Queries(NamedTuple):
    """One step of prediction."""

    names: list[str]
    images: Tensor  # [images, channels, height, width]


def images_at_once(side: int) -> int:
    """The batch size of evaluation and prediction."""
    return max(_BATCH_PIXELS // side**2, 1)

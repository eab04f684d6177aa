"""The description of few-shot training data."""

from typing import Self

from pydantic import Field, InstanceOf

from nsai.errors import require
from nsai.fewshot.images import ImageSet
from nsai.io.pixel_range import UNRECORDED, PixelRange
from nsai.spec import Spec


class FewShotSpec(Spec):
    """What the training images settle about a few-shot model.

    Attributes:
        image_shape: ``(channels, height, width)``.
        classes: The number of training classes, or 0 if they cannot be told apart across episodes.
        pixel_range: How the values of images are scaled.
        support: The images of the classes to predict, if the data names any. A checkpoint keeps their embeddings.
    """

    image_shape: tuple[int, ...]
    classes: int = 0
    pixel_range: PixelRange | None = UNRECORDED
    support: InstanceOf[ImageSet] | None = Field(default=None, exclude=True)

    def require_same_layers(self, other: Self) -> None:
        """Refuse images of another shape."""
        require(
            self.image_shape == other.image_shape,
            f"The model is for images of the shape {self.image_shape}, not {other.image_shape}. "
            "For image files, restore --data.size and --data.channels.",
        )

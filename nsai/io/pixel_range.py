"""Which stored values are black and white in images of more than 8 bits.

A 16-bit file may hold 0 to 112 and a float file -1000 to 3000, so the file's type does not say. One range is settled
from the training images and used for every later one. Scaling each image by itself would erase their differences.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nsai.errors import UserError, require

LIMITS = (-1.0, 2.0)
"""How far scaled values go in proportion. A later image may pass the training images' 0 to 1 and lose nothing."""

_LARGEST_EXCESS = 1e6
_USUAL_WHITES = (1, 255, 65535)
_OVERSHOOT = 1.05  # resampling leaves values a little above white
_OUTLIER_SHARE, _OUTLIER_COUNT = 0.002, 3  # at each end of an image's values, the larger of the two may be outliers
_OUTLIER_GAP = 8  # times the span of the other values
_MOST_CLIPPED = 0.01  # of an image's pixels, beside its outliers
_ODD_RATIO, _OTHER_UNIT_RATIO = 12, 100  # in brightness, that sets apart a few images, and any number of them
_UNIT_SCALE = 16  # no standardised image has a larger magnitude


@dataclass(frozen=True)
class PixelRange:
    """The stored values that become 0 and 1. An 8-bit image is always divided by 255.

    Attributes:
        low: The value of black.
        high: The value of white.
        source: ``measured`` on the training images, ``given`` by the user, or ``8-bit`` if some training images have
            8 bits, so that any deeper image must be brought to their scale. ``prepared`` is for tensors that the user
            has scaled, which stay as they are.
        faintest: The largest magnitude in the faintest training image. Under ``8-bit``, what a deep image must reach.
    """

    low: float
    high: float
    source: Literal["8-bit", "measured", "given", "prepared"] = "given"
    faintest: float = 0.0

    def __post_init__(self) -> None:
        require(
            -np.inf < self.low < self.high < np.inf,
            f"pixel_range must be [black, white], with black below white, not [{self.low:g}, {self.high:g}].",
        )

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    @classmethod
    def spanning(cls, extents: Mapping[str, tuple[float, float]], remedy: str) -> Self:
        """Return the range that holds all training images, from each one's name and `extent`."""
        bounds = np.array(list(extents.values()))  # [images, 2]
        magnitudes = np.abs(bounds).max(axis=1)
        _require_one_scale(dict(zip(extents, magnitudes, strict=True)), remedy)
        low, high = float(bounds.min()), float(bounds.max())
        # Images that fill a usual scale keep it, and so give the same numbers as their 8-bit copies.
        for white in _USUAL_WHITES:
            if low >= (1 - _OVERSHOOT) * white and low + white / 2 < high <= _OVERSHOOT * white:
                low, high = 0.0, float(white)
        if low == high:  # every image is blank
            low, high = min(low, 0.0), max(high, 1.0)
        return cls(low, high, "measured", float(min(magnitudes[magnitudes > 0], default=0)))

    @property
    def is_deep(self) -> bool:
        """Whether the range scales stored values to floats. Otherwise, image files are read as bytes."""
        return self.source in ("measured", "given")

    @property
    def is_usual(self) -> bool:
        """Whether black and white are those of a file format, so that 8-bit images are on the same scale."""
        return self.low == 0 and self.high in _USUAL_WHITES

    def scale(self, values: Tensor) -> Tensor:
        """Map stored values to float32, in which the range is 0 to 1. A given range clips.

        Under a measured range, values above `LIMITS` grow only by their logarithm, so that a hot pixel cannot swamp
        the picture and small bright objects still differ. Those below, mostly fill values, are clipped.
        """
        values = values.float() if values.element_size() < 4 or values.dtype == torch.float32 else values.double()
        scaled = (values - self.low) / (self.high - self.low)
        if self.source == "given":
            return scaled.clamp_(0, 1).float()
        excess = (scaled - LIMITS[1]).clamp_(0, _LARGEST_EXCESS)
        return (scaled.clamp(*LIMITS) + excess.log1p()).float()

    def require_covers(self, values: NDArray[Any], name: object, remedy: str) -> None:
        """Refuse an image that a measured range would leave clipped or black."""
        if self.source != "measured":
            return
        lowest, highest = (self.low + limit * (self.high - self.low) for limit in LIMITS)
        low, high = float(values.min()), float(values.max())
        fits = not 0 < max(-low, high) < self.faintest / _ODD_RATIO
        if low < lowest or high > highest:
            low, high = extent(values)
            exact = values.astype(np.float64)
            clipped = (exact >= low) & (exact <= high) & ((exact < lowest) | (exact > highest))
            fits = clipped.mean() <= _MOST_CLIPPED
        require(fits, f"{name} has values from {low:g} to {high:g}, and the training images from {self}. {remedy}")

    def require_takes_bytes(self, name: object, remedy: str) -> None:
        """Refuse an 8-bit image, if nothing says which of the training images' values its white stands for."""
        require(
            self.source != "measured" or self.is_usual,
            f"{name} has 8 bits, and the training images have more, with values from {self}. {remedy}",
        )

    def usual_for(self, values: NDArray[Any], name: object, remedy: str) -> "PixelRange":
        """Return the range of a deep image among 8-bit ones: the usual scale that it evidently uses."""
        low, high = extent(values)
        for white in (65535,) if values.dtype == np.uint16 else _USUAL_WHITES:
            reaches = self.faintest / self.high < high / white <= _OVERSHOOT
            if low >= (1 - _OVERSHOOT) * white and (reaches or high == 0):
                return PixelRange(0, white)
        raise UserError(
            f"{name} has {values.dtype.name} values from {low:g} to {high:g}, and the training data has 8-bit images, "
            f"so nothing says which value is white. {remedy}"
        )


EIGHT_BITS = PixelRange(0, 255, "8-bit", faintest=64)
"""For training data with 8-bit images. A deep image must pass a quarter of its scale, which a 14-bit scan does not."""
PREPARED = PixelRange(0, 255, "prepared", faintest=64)
"""For tensors that the user has scaled. Any image files are read as under `EIGHT_BITS`."""
UNRECORDED = PixelRange(0, 255, "8-bit", faintest=2)
"""For a model whose spec has no range. It took 65,535 as white, so only an image that this leaves black is refused."""


def extent(values: NDArray[Any]) -> tuple[float, float]:
    """Return an image's lowest and highest value, apart from outliers.

    An outlier is cut off from the other values by a wide gap. It is either rare, like a hot pixel, or a fill value
    that marks pixels without data, like -9999.
    """
    ordered = np.sort(values, axis=None)
    first = last = max(int(_OUTLIER_SHARE * ordered.size), _OUTLIER_COUNT)
    least, most = float(ordered[0]), float(ordered[-1])
    if least < 0:
        first += int((ordered == ordered[0]).sum())
    if most in (2**15 - 1, 2**16 - 1) or most > 1e9:
        last += int((ordered == ordered[-1]).sum())
    bulk = ordered[first : max(ordered.size - last, 0)]
    if not bulk.size or bulk[0] == bulk[-1]:  # on a flat background, the rare values are the picture
        return least, most
    widest_gap = _OUTLIER_GAP * (float(bulk[-1]) - float(bulk[0]))

    def before_gap(tail: NDArray[Any]) -> float:
        gaps = np.flatnonzero(np.abs(np.diff(tail.astype(np.float64))) > widest_gap)
        return float(tail[gaps[0] if gaps.size else -1])

    return before_gap(ordered[first::-1]), before_gap(ordered[-last - 1 :])


def _require_one_scale(magnitudes: Mapping[str, float], remedy: str) -> None:
    """Refuse images that fall into two groups so far apart in brightness that one would be black."""
    ranked = sorted((magnitude, name) for name, magnitude in magnitudes.items() if magnitude > 0)
    for count, ((dim, dim_name), (bright, bright_name)) in enumerate(itertools.pairwise(ranked), start=1):
        ratio = _ODD_RATIO if count >= 0.9 * len(ranked) else _OTHER_UNIT_RATIO
        if bright > ratio * dim:
            raise UserError(
                f"The training images are not on one scale: {count} of the {len(magnitudes)} stay within {dim:g}, "
                f"such as {dim_name}, and the others reach {bright:g} or more, such as {bright_name}. {remedy}"
            )


# Images that the user hands over as tensors.

_TENSOR_REMEDY = "Give all images on one scale, or scale them yourself to floats from 0 to 1."


def range_of_tensors(images: object, needs_unit_range: bool = False) -> PixelRange | None:
    """Settle the range of a user's training tensors.

    Args:
        images: ``[images, channels, height, width]``. Anything else has no range.
        needs_unit_range: Whether the network takes only values from 0 to 1. Otherwise, values that are of the size of
            standardised ones count as prepared by the user, and stay as they are.
    """
    if not (isinstance(images, Tensor) and images.ndim == 4):
        return None
    if images.dtype in (torch.uint8, torch.bool):
        return EIGHT_BITS
    values = _as_array(images)
    low, high = float(values.min()), float(values.max())
    is_prepared = low >= 1 - _OVERSHOOT and high <= _OVERSHOOT if needs_unit_range else max(-low, high) <= _UNIT_SCALE
    if is_prepared and max(-low, high) >= 1 / _UNIT_SCALE:
        return PREPARED
    extents = {f"sampled image {number}": extent(image) for number, image in enumerate(values, start=1)}
    return PixelRange.spanning(extents, _TENSOR_REMEDY)


def scaled_tensors(images: Tensor, pixel_range: PixelRange | None) -> Tensor:
    """Prepare a user's ``[images, channels, height, width]`` as the training images were: as bytes, or as floats."""
    if pixel_range is None or pixel_range == UNRECORDED or not images.numel():
        return images
    if images.dtype == torch.uint8:
        pixel_range.require_takes_bytes("An image", _TENSOR_REMEDY)
        return images
    if torch.compiler.is_compiling():  # a graph cannot branch on values
        return pixel_range.scale(images) if pixel_range.is_deep else images
    values = _as_array(images)
    magnitude = max(-float(values.min()), float(values.max()))
    if pixel_range == PREPARED:
        require(
            magnitude <= _ODD_RATIO * _UNIT_SCALE,
            f"An image reaches {magnitude:g}, and the training images stayed within {_UNIT_SCALE}. {_TENSOR_REMEDY}",
        )
        return images
    if pixel_range == EIGHT_BITS:
        if images.is_floating_point() and magnitude <= _UNIT_SCALE:
            return images
        pixel_range = pixel_range.usual_for(values, "A batch of images", _TENSOR_REMEDY)
    # The range may rest on a sample, which can lack the faintest images. So only a whole batch counts as too faint.
    pixel_range.require_covers(values, "A batch of images", _TENSOR_REMEDY)
    for image in values[np.abs(values.reshape(len(values), -1)).max(axis=1) > pixel_range.faintest]:
        pixel_range.require_covers(image, "An image", _TENSOR_REMEDY)
    return pixel_range.scale(images)


def _as_array(images: Tensor) -> NDArray[Any]:
    return (images.float() if images.dtype == torch.bfloat16 else images).numpy(force=True)

"""Pictures of handwriting, made to look like a benchmark's symbols: bright ink, centred, on black."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from nsai.errors import require
from nsai.io.images import as_tensor, read_grey

_INK = 0.3  # the least darkness, from paper at 0 to the darkest stroke at 1, that counts as a mark
_SPECK = 0.02  # a mark with less than this share of the largest mark's ink is dirt


def ink_of(path: Path) -> NDArray[np.float32]:
    """Return a picture's ink as ``[height, width]``: 0 on the paper and 1 on the strongest stroke, dark or bright."""
    grey = read_grey(path)
    contrast = grey - np.median(grey)
    ink: NDArray[np.float32] = contrast if contrast.max() > -contrast.min() else -contrast
    require(ink.max() > 0, f"{path} is blank.")
    ink = ink / ink.max()
    return np.where(ink > _INK / 2, ink, np.float32(0))


def symbol_spans(ink: NDArray[np.float32]) -> list[tuple[int, int]]:
    """Return the columns that each symbol spans, left to right, from the gaps in the ink's vertical projection."""
    profile = (ink > _INK).sum(axis=0)
    spans = np.flatnonzero(np.diff(profile > 0, prepend=False, append=False)).reshape(-1, 2).tolist()
    masses = [profile[left:right].sum() for left, right in spans]
    return [(left, right) for (left, right), mass in zip(spans, masses, strict=True) if mass >= _SPECK * max(masses)]


def centred_tile(ink: NDArray[np.float32], side: int, box: int) -> Tensor:
    """Scale one symbol to fit a square of ``box`` pixels, and centre it in a ``[1, side, side]`` image of bytes."""
    rows, columns = np.nonzero(ink > _INK)
    crop = ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    height, width = (max(round(extent * box / max(crop.shape)), 1) for extent in crop.shape)
    small = np.asarray(Image.fromarray(crop).resize((width, height), Image.Resampling.BILINEAR))
    symbol = Image.fromarray((small * (255 / small.max())).astype(np.uint8))
    tile = Image.new("L", (side, side))
    tile.paste(symbol, ((side - width) // 2, (side - height) // 2))
    return as_tensor(tile)

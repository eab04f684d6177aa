"""The one image reader."""

import io
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from nsai.errors import UserError

# Pillow warns from 89 million pixels, which phones pass, and refuses twice as many.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
Image.init()
_FORMATS = ".png .jpg .jpeg .jfif .bmp .gif .tif .tiff .webp .avif .pbm .pgm .ppm"
SUFFIXES = frozenset(Image.registered_extensions()).intersection(_FORMATS.split())


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def open_image(source: Path | bytes, channels: int, draft: int | None = None) -> Image.Image:
    """The picture as a viewer shows it: upright, 8 bits a channel, and on white where it is transparent.

    Args:
        source: A file, or its contents.
        channels: 1 for grey, 3 for colour.
        draft: The size that will be needed, which lets a large JPEG be decoded at a fraction of the cost.
    """
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as stored:
            if draft:
                stored.draft(None, (2 * draft, 2 * draft))
            image = ImageOps.exif_transpose(stored)
    except FileNotFoundError:
        raise UserError(f"{source!s} does not exist.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        name = "An image" if isinstance(source, bytes) else source
        raise UserError(f"{name} cannot be read as an image ({error}). Replace or remove it.") from None
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255, not scale them
        deep = np.asarray(image, dtype=np.float32)
        if not np.isfinite(deep).all():
            raise UserError(f"{source!s:.200} has pixels that are NaN or infinite. Fill them in.")
        white = 65535 if image.mode.startswith("I;16") else next((w for w in (1, 255) if deep.max() <= w), 65535)
        image = Image.fromarray((deep * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")


def as_tensor(image: Image.Image) -> Tensor:
    """``[channels, height, width]``, uint8."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def read_image(source: Path | bytes, size: int, channels: int) -> Tensor:
    """``[channels, size, size]``, uint8."""
    image = open_image(source, channels, draft=size)
    return as_tensor(image.resize((size, size), Image.Resampling.BILINEAR))

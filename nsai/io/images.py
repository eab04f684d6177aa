"""The one image reader. An image comes out upright, grey or RGB, and on a background where it is transparent."""

import io
import struct
import warnings
from pathlib import Path
from typing import IO

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError
from torch import Tensor

from nsai.errors import UserError, require
from nsai.io.deep_images import DeepImage, deep_image, deep_tiff
from nsai.io.pixel_range import PixelRange, extent

# Pillow warns from 89 million pixels, which phones pass, and refuses twice as many.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
Image.init()
_FORMATS = ".png .jpg .jpeg .jfif .bmp .gif .tif .tiff .webp .avif .pbm .pgm .ppm"
SUFFIXES = frozenset(Image.registered_extensions()).intersection(_FORMATS.split())

RANGE_REMEDY = "Save all images on one scale, or state the values of black and white with --data.pixel_range."

# What the decoders raise for a damaged file. A TIFF's tags can hold values of any type and length.
_DAMAGE = OSError, ValueError, SyntaxError, RuntimeError, LookupError, TypeError, ArithmeticError, struct.error
_NEARLY_WHITE = 0.9
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)  # the weights by which Pillow makes RGB grey


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def open_image(source: Path | bytes, draft: int | None = None) -> Image.Image | DeepImage:
    """Decode an image, and turn it upright. Of an animation, that is the first frame.

    Args:
        source: A file, or its contents.
        draft: The size that will be needed, which lets a large JPEG be decoded at a fraction of the cost.

    Returns:
        A Pillow image if it has 8 bits per channel, and otherwise its stored values.
    """
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            image = _decoded(file, draft)
    except FileNotFoundError:
        raise UserError(f"{source!s} does not exist.") from None
    except (*_DAMAGE, Image.DecompressionBombError) as error:
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise UserError(f"{_name(source)} cannot be read as an image ({cause}). Replace or remove it.") from None
    if isinstance(image, DeepImage):
        is_finite = all(part is None or np.isfinite(part).all() for part in image)
        require(is_finite, f"{_name(source)} has pixels that are NaN or infinite. Fill them in.")
    return image


def read_image(source: Path | bytes, size: int, channels: int, pixel_range: PixelRange | None = None) -> Tensor:
    """Read an image as a network's input.

    Args:
        source: A file, or its contents.
        size: The side of the square that it is resized to.
        channels: 1 for grey, 3 for colour.
        pixel_range: That of the training images. Without one, a deep image keeps its stored values.

    Returns:
        ``[channels, size, size]``. It is uint8 under a range that is not deep, and for an 8-bit image with none.
        Otherwise it is float32, with the range's black at 0 and its white at 1.
    """
    image = open_image(source, draft=size)
    if isinstance(image, DeepImage):
        if pixel_range is None:
            return _resized(_opaque(image, None, channels), size, channels)
        if pixel_range.is_deep:
            pixel_range.require_covers(image.visible, _name(source), RANGE_REMEDY)
            return _resized(_opaque(image, pixel_range, channels), size, channels)
        image = _with_eight_bits(image, pixel_range, source)
    pixels = as_tensor(_in_mode(image, channels).resize((size, size), Image.Resampling.BILINEAR))
    if pixel_range is None or not pixel_range.is_deep:
        return pixels
    pixel_range.require_takes_bytes(_name(source), RANGE_REMEDY)
    return pixels / 255


def read_grey(source: Path | bytes) -> NDArray[np.float32]:
    """Read an image at its own size and on a scale of its own, as ``[height, width]``, for a caller that normalises."""
    image = open_image(source)
    if isinstance(image, DeepImage):
        own = PixelRange.spanning({_name(source): extent(image.visible)}, RANGE_REMEDY)
        return _opaque(image, own, channels=1)[..., 0].clip(0, 1)
    return np.asarray(_in_mode(image, channels=1), dtype=np.float32)


def as_tensor(image: Image.Image) -> Tensor:
    """Return a Pillow image's pixels as ``[channels, height, width]``."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def _name(source: Path | bytes) -> str:
    return "An image" if isinstance(source, bytes) else str(source)


def _decoded(file: IO[bytes], draft: int | None) -> Image.Image | DeepImage:
    try:
        header = Image.open(file)
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(4) in TiffImagePlugin.PREFIXES:
            return deep_tiff(file)
        raise
    if deep := deep_image(header, file):
        return deep
    if draft:
        header.draft(None, (2 * draft, 2 * draft))
    return ImageOps.exif_transpose(header)


def _in_mode(image: Image.Image, channels: int) -> Image.Image:
    if image.mode == "LAB":  # Pillow converts it to nothing but RGB
        image = image.convert("RGB")
    if image.has_transparency_data:
        drawing = image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), drawing)
        if np.min(image) > 255 * _NEARLY_WHITE and drawing.getbbox():  # white ink would vanish
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), drawing)
    return image.convert("L" if channels == 1 else "RGB")


def _opaque(image: DeepImage, pixel_range: PixelRange | None, channels: int) -> NDArray[np.float32]:
    """Scale an image, and return it as ``[height, width, 1 or 3]``. A grey one keeps its single channel."""
    scaled = image.values.astype(np.result_type(image.values.dtype, np.float32), order="C")  # float64 if it needs that
    if pixel_range:
        scaled = pixel_range.scale(torch.from_numpy(scaled)).numpy()
    if image.opacity is not None:
        white = 1 if pixel_range else scaled.max()
        on_black = scaled * image.opacity
        on_white = on_black + white * (1 - image.opacity)
        scaled = on_black if on_white.min() > white * _NEARLY_WHITE and image.opacity.any() else on_white
    if scaled.shape[-1] > channels:
        scaled = (scaled @ _LUMA)[..., None]
    return scaled.astype(np.float32, copy=False)


def _resized(scaled: NDArray[np.float32], size: int, channels: int) -> Tensor:
    """Resize plane by plane, since Pillow has floats only in grey."""
    planes = [
        Image.fromarray(plane).resize((size, size), Image.Resampling.BILINEAR) for plane in scaled.transpose(2, 0, 1)
    ]
    return torch.cat([as_tensor(plane) for plane in planes]).expand(channels, -1, -1).contiguous()


def _with_eight_bits(image: DeepImage, pixel_range: PixelRange, source: Path | bytes) -> Image.Image:
    """Bring a deep image to the scale of the 8-bit ones that it stands among."""
    scaled = _opaque(image, pixel_range.usual_for(image.visible, _name(source), RANGE_REMEDY), channels=3)
    pixels = (scaled * 255).round().astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)

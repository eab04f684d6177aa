"""Decode images of more than 8 bits per channel to the values that they store.

Pillow keeps only the high byte of 16-bit colour, and does not open most float TIFFs. Other decoders read those.
"""

import math
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

_UNSIGNED = 1  # a TIFF's sample format
_NOT_A_PICTURE = 0b101  # the bits of a TIFF page's subfile type that mark a thumbnail and a mask


class DeepImage(NamedTuple):
    """An upright image with its stored values."""

    values: NDArray[Any]  # [height, width, 1 or 3]
    opacity: NDArray[Any] | None = None  # [height, width, 1], from 0 to 1

    @property
    def visible(self) -> NDArray[Any]:
        """The values of the pixels that are not transparent, or of all pixels if there are none such."""
        if self.opacity is None or not self.opacity.any():
            return self.values
        return self.values[self.opacity[..., 0] > 0]


def deep_image(header: ImageFile.ImageFile, file: IO[bytes]) -> DeepImage | None:
    """Decode the file that Pillow has opened as ``header``, or return ``None`` if it has 8 bits per channel."""
    if isinstance(header, TiffImagePlugin.TiffImageFile):
        bits = header.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))
        formats = header.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, (_UNSIGNED,))
        if max(bits) > 8 or formats[0] != _UNSIGNED:
            return deep_tiff(file)
        if header.is_animated:
            _only_page(file)
    elif header.format == "PNG" and ";16" in str(header.tile[0][3]):
        return _deep_png(header, file)
    elif header.mode.startswith(("I", "F")):
        return DeepImage(np.asarray(header)[..., None])
    elif header.format == "PPM" and header.tile[0][0] == "ppm":
        return _deep_ppm(header, file)
    return None


def deep_tiff(file: IO[bytes]) -> DeepImage:
    """Decode a TIFF of any sample type."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    page = _only_page(file)
    if page.size > 2 * min(page.samplesperpixel, 4) * (Image.MAX_IMAGE_PIXELS or math.inf):
        raise ValueError(f"its size, {page.imagewidth} by {page.imagelength} pixels, exceeds the limit")
    if page.imagedepth > 1 or page.dtype is None or page.dtype.kind == "c":
        raise ValueError("it is not one plane of real numbers")
    if len(page.dataoffsets) != math.prod(page.chunked):  # tifffile would make the missing parts black
        raise ValueError("a part of its pixels is missing")
    # The samples of a pixel are either interleaved, on the last axis, or in separate planes, on the first.
    planes = page.asarray(squeeze=False)[:, 0]
    samples = _upright(np.concatenate(planes, axis=-1), page.tags.valueof("Orientation", 1))
    full = 1 if samples.dtype.kind == "f" else 2**page.bitspersample - 1

    opacity, extra = None, page.extrasamples[-1] if page.extrasamples else None
    if extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA):
        samples, opacity = samples[..., :-1], (samples[..., -1:] / np.float32(full)).clip(0, 1)
        if extra == EXTRASAMPLE.ASSOCALPHA:  # the colours were multiplied by the opacity
            samples = (samples / np.where(opacity > 0, opacity, 1)).astype(samples.dtype)

    match page.photometric, samples.shape[-1]:
        case (PHOTOMETRIC.MINISBLACK, 1 | 3) | (PHOTOMETRIC.RGB, 3 | 4):
            return DeepImage(samples[..., :3], opacity)
        case PHOTOMETRIC.MINISWHITE, 1:
            return DeepImage(full - samples, opacity)
        case PHOTOMETRIC.PALETTE, 1 if page.colormap is not None:
            return DeepImage(page.colormap.T[samples[..., 0]], opacity)
        case PHOTOMETRIC.SEPARATED, 4:  # CMYK
            return DeepImage(((full - samples[..., :3]) * (1 - samples[..., 3:] / full)).astype(samples.dtype), opacity)
    kind = PHOTOMETRIC(page.photometric).name
    raise ValueError(f"its {samples.shape[-1]} channels of the kind {kind} are neither grey nor RGB")


def _only_page(file: IO[bytes]) -> Any:
    """Return a TIFF's first page. Thumbnails may follow it, but no other picture, which would be lost in silence."""
    from tifffile import TiffFile  # most data sets never need it

    file.seek(0)
    tiff = TiffFile(file)
    first = tiff.pages.first
    others = (page.aspage() for page in tiff.pages[1:3])
    if any(not page.subfiletype & _NOT_A_PICTURE and 2 * page.imagewidth > first.imagewidth for page in others):
        raise ValueError(f"it is a stack of {len(tiff.pages)} pages, and each page needs a file of its own")
    return first


def _deep_png(header: ImageFile.ImageFile, file: IO[bytes]) -> DeepImage:
    from imagecodecs import png_decode

    # Pillow's own `getexif` would decode the image again, to look for a chunk after the pixels.
    orientation = Image.Image.getexif(header).get(ExifTags.Base.Orientation, 1)
    file.seek(0)
    samples = _upright(np.atleast_3d(png_decode(file.read())), orientation)
    if samples.shape[-1] in (1, 3):
        return DeepImage(samples)
    return DeepImage(samples[..., :-1], samples[..., -1:] / np.float32(65535))


def _deep_ppm(header: ImageFile.ImageFile, file: IO[bytes]) -> DeepImage | None:
    """Read a binary colour PPM, and stretch its stated maximum to 65,535 as Pillow does for a grey one."""
    _, _, offset, arguments = header.tile[0]
    assert isinstance(arguments, tuple)
    if header.mode != "RGB" or (maximum := arguments[-1]) < 256:
        return None
    file.seek(offset)
    samples = np.frombuffer(file.read(), ">u2", 3 * header.width * header.height).reshape(header.height, -1, 3)
    return DeepImage((samples * (65535 / maximum)).round().clip(0, 65535).astype(np.uint16))


def _upright(samples: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Turn ``[height, width, samples]`` as its EXIF orientation says."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return samples[::down, ::across]

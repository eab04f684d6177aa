"""Decode many image files into one tensor, and settle their range."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from nsai.errors import UserError
from nsai.io.cache import cache_folder, cached
from nsai.io.deep_images import DeepImage
from nsai.io.images import RANGE_REMEDY, open_image
from nsai.io.pixel_range import EIGHT_BITS, PixelRange, extent
from nsai.io.progress import with_progress

Source = TypeVar("Source", bound=Path | bytes)
T = TypeVar("T")

_MOST_IN_MEMORY = 2**30  # bytes
_LARGE_FILE = 50_000  # bytes


def decoded(sources: Sequence[Source], read: Callable[[Source], Tensor]) -> Tensor:
    """Decode images of one shape, and stack them.

    Args:
        sources: The files or their contents. There must be at least one.
        read: Decodes one of them to a ``[channels, height, width]`` tensor, always of the same type.

    Returns:
        ``[images, channels, height, width]``. Above a gigabyte, it is memory-mapped from a temporary file.
    """
    first = read(sources[0])
    images = _allocate(len(sources), like=first)
    images[0] = first
    rest = _each(read, sources[1:], like=sources[0])
    for index, image in enumerate(with_progress(rest, "Decoding images", len(sources), start=1), start=1):
        images[index] = image
    return images


def _each(read: Callable[[Source], T], sources: Sequence[Source], like: Source) -> Iterator[T]:
    # Pillow releases the GIL while it decodes. Small files are mostly Python's work, so threads would only contend.
    use_threads = isinstance(like, Path) and like.stat().st_size > _LARGE_FILE
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        yield from threads.map(read, sources) if use_threads else map(read, sources)


def _allocate(count: int, like: Tensor) -> Tensor:
    shape = (count, *like.shape)
    if count * like.nbytes <= _MOST_IN_MEMORY:
        return like.new_empty(shape)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:  # the mapping outlives the file's name
        return torch.from_numpy(np.memmap(file, like.numpy().dtype, "w+", shape=shape))


def range_of_files(files: Iterable[Path]) -> PixelRange | None:
    """Settle the range of the training images. It is cached, and the first 8-bit image ends the search.

    A file that cannot be read is passed over, since decoding will name it together with the line that lists it.

    Returns:
        ``None`` if there are no files.
    """
    existing = filter(os.path.isfile, files)
    if (first := next(existing, None)) is None:
        return None
    name = f"range {first.absolute()}"
    if cached(f"{name} alone", [first], lambda: _measured([first])) == astuple(EIGHT_BITS):
        return EIGHT_BITS
    distinct = list(dict.fromkeys([first, *existing]))
    return PixelRange(*cached(name, distinct, lambda: _measured(distinct)))


def _measured(files: Sequence[Path]) -> tuple[Any, ...]:
    """Return the fields of the files' range, as the plain values that the cache can hold."""
    extents = {}
    for file, found in zip(files, _each(_extent_of, files, like=files[0]), strict=True):
        if isinstance(found, PixelRange):
            return astuple(found)
        if found:
            extents[str(file)] = found
    return astuple(PixelRange.spanning(extents, RANGE_REMEDY) if extents else EIGHT_BITS)


def _extent_of(file: Path) -> tuple[float, float] | PixelRange | None:
    """Return a deep image's extent, `EIGHT_BITS` for any other image, and ``None`` if the file cannot be read."""
    try:
        image = open_image(file, draft=1)
    except UserError:
        return None
    return extent(image.visible) if isinstance(image, DeepImage) else EIGHT_BITS


def listed_file(folder: Path, name: str) -> Path:
    """Resolve a path that a table in ``folder`` lists. It may have backslashes, if the table was made on Windows."""
    return folder / name.replace("\\", "/")


def listed_images(
    table: Path, lines: Mapping[str, int], read: Callable[[Path], Tensor], kept_as: str | None = None
) -> Tensor:
    """Decode the images that a table lists.

    Args:
        table: The table's file. The images' paths are relative to its folder.
        lines: Maps each image's path to the number of a line that lists it, for error messages.
        read: Decodes a file to a tensor.
        kept_as: The name to cache the images under. It must describe what ``read`` does, and which of the table's
            images these are. Without it, nothing is cached.

    Returns:
        ``[images, channels, height, width]``, in the order of ``lines``.
    """
    folder = table.parent
    files = [listed_file(folder, name) for name in lines]

    def read_or_name_line(file: Path) -> Tensor:
        try:
            return read(file)
        except UserError as error:
            line = list(lines.values())[files.index(file)]
            raise UserError(f"{table}, line {line}: {error}") from None

    # If a file is missing, bypass the cache, so that reading it reports the line.
    if kept_as is None or not all(map(os.path.isfile, files)):
        return decoded(files, read_or_name_line)
    return cached(f"{kept_as} {table.absolute()}", files, lambda: decoded(files, read_or_name_line))

"""From image files to one tensor."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from nsai.errors import UserError
from nsai.io.cache import cache_folder, cached

Source = TypeVar("Source", bound=Path | bytes)

_MOST_IN_MEMORY = 2**30  # bytes
_LARGE_FILE = 50_000  # bytes


def decoded(sources: Sequence[Source], read: Callable[[Source], Tensor]) -> Tensor:
    """``[images, channels, height, width]``, uint8. Many images are gathered on disk, not in memory."""
    first = read(sources[0])
    shape = (len(sources), *first.shape)
    if len(sources) * first.nbytes <= _MOST_IN_MEMORY:
        images = first.new_empty(shape)
    else:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            images = torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=shape))
    images[0] = first
    # Pillow decodes in parallel, but small files are mostly Python's work, for which threads would only contend.
    large = isinstance(sources[0], Path) and sources[0].stat().st_size > _LARGE_FILE
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for place, image in enumerate(threads.map(read, sources[1:]) if large else map(read, sources[1:]), start=1):
            images[place] = image
    return images


def listed_file(folder: Path, name: str) -> Path:
    """A table may have been written on Windows."""
    return folder / name.replace("\\", "/")


def listed_images(
    table: Path, lines: Mapping[str, int], read: Callable[[Path], Tensor], kept_as: str | None = None
) -> Tensor:
    """The images that a table names, in the order of ``lines``.

    Args:
        table: The names count from its folder.
        lines: Each name with a line that has it, for errors.
        read: Turns a file into a uint8 tensor.
        kept_as: Names what ``read`` does, and which of the table's images these are. Without it, none are cached.
    """
    folder = table.parent
    files = [listed_file(folder, name) for name in lines]

    def checked(file: Path) -> Tensor:
        try:
            return read(file)
        except UserError as error:
            raise UserError(f"{table}, line {list(lines.values())[files.index(file)]}: {error}") from None

    if kept_as is None or not all(map(os.path.isfile, files)):  # reading says what is wrong with one
        return decoded(files, checked)
    return cached(f"{kept_as} {table.absolute()}", files, lambda: decoded(files, checked))

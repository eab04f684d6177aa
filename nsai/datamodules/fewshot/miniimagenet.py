"""miniImageNet (Vinyals et al. 2016) in the split of Ravi and Larochelle (2017). The photographs are ImageNet's."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsai.datamodules.base import Split
from nsai.datamodules.fewshot.benchmark import Benchmark
from nsai.errors import UserError, require
from nsai.fewshot import ImageSet
from nsai.io.archives import DAMAGE, files_under, members
from nsai.io.cache import cached
from nsai.io.datasets import Source
from nsai.io.image_files import decoded

LISTS = "https://github.com/twitter-research/meta-learning-lstm/tree/master/data/miniImagenet"
SOURCE = Source("miniimagenet", ["train.csv", "miniimagenet_84_1of3.tar.gz", "miniimagenet.zip"], LISTS)

_IMAGE_NAME = re.compile(r"n\d{16}\.jpg")
_WORDNET_ID_LENGTH = 9  # a file's name starts with the WordNet id of its class


class MiniImageNet(Benchmark):
    """Photographs at 84×84. There is no official archive, so nsai cannot download them.

    The folder ``miniimagenet`` must hold ``train.csv``, ``val.csv``, ``test.csv`` and the files that they list,
    loose, or packed as ``miniimagenet.zip`` or ``miniimagenet_84_?of3.tar.gz``.

    Args:
        root: The folder of data sets; by default ``NSAI_DATA``.
    """

    size, channels = 84, 3

    def __init__(self, root: Path | None = None, **shared: Any) -> None:
        super().__init__(**shared)
        self.root = root

    def load(self, split: Split) -> ImageSet:
        """Load the images that the split's CSV file lists. They are decoded once, and then cached."""
        folder = SOURCE.locate(self.root).parent
        files = files_under(folder)
        images, names = cached(f"miniimagenet-{split}", files, lambda: self._decode(folder, files, split))
        classes, labels = np.unique([name[:_WORDNET_ID_LENGTH] for name in names], return_inverse=True)
        return ImageSet(images, torch.from_numpy(labels), classes.tolist(), names)

    def _decode(self, folder: Path, files: list[Path], split: Split) -> tuple[Tensor, list[str]]:
        """Return the split's images and their file names."""
        found = _files_by_name(files)
        listing = found.get(f"{split}.csv", b"")
        if isinstance(listing, Path):
            listing = listing.read_bytes()
        names = _IMAGE_NAME.findall(listing.decode("latin-1"))
        require(bool(names), f"{folder} has no {split}.csv that lists images. Get it from {LISTS}.")
        missing = [name for name in names if name not in found]
        require(not missing, f"{folder} lacks {len(missing)} images of {split}.csv, such as {missing[:1]}. Add them.")
        return decoded([found[name] for name in names], self.read), names


def _files_by_name(files: list[Path]) -> dict[str, Path | bytes]:
    """Map each file name to a loose file's path or else to its contents in an archive. Folders are ignored."""
    found: dict[str, Path | bytes] = {file.name: file for file in files}
    for archive in files:
        if archive.name.endswith((".zip", ".tar", ".tar.gz", ".tgz")):
            try:
                found = {Path(name).name: contents for name, contents in members(archive)} | found
            except DAMAGE as error:
                raise UserError(f"{archive} cannot be unpacked ({error}). Replace it.") from None
    return found

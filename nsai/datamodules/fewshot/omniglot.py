"""Omniglot, by Brenden Lake, Ruslan Salakhutdinov and Joshua Tenenbaum, in the split of Vinyals et al. (2016)."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsai.datamodules.base import Split
from nsai.datamodules.fewshot.benchmark import Benchmark
from nsai.fewshot import ImageSet
from nsai.io.archives import DAMAGE, files_under, members
from nsai.io.cache import cached
from nsai.io.datasets import Source
from nsai.io.image_files import decoded
from nsai.io.images import is_image

PUBLISHER = "https://github.com/brendenlake/omniglot/raw/master/python"
PARTS = {  # each one's published MD5, and its number of drawings
    "images_background": ("68d2efa1b9178cc56df9314c21c6e718", 19_280),
    "images_evaluation": ("6b91aef0f799c5bb55b94e3f2daec811", 13_180),
}
VAL_ALPHABETS = ("Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)")
FIRST_TEST_CHARACTER = "Gurmukhi/character42"  # test classes run from here to the end of images_evaluation


class Omniglot(Benchmark):
    """Handwritten characters at 28×28, bright on dark. Each quarter turn of a character is a class of its own.

    Args:
        root: The folder of data sets; by default ``NSAI_DATA``, or else a download.
        mirrored: Whether mirror images of the training characters are further classes.
    """

    size, channels = 28, 1

    def __init__(self, root: Path | None = None, mirrored: bool = False, **shared: Any) -> None:
        super().__init__(**shared)
        self.root, self.mirrored = root, mirrored

    def read(self, source: Path | bytes) -> Tensor:
        return 255 - super().read(source)

    def load(self, split: Split) -> ImageSet:
        parts = {part: self._drawings(part) for part in PARTS}
        characters = np.array([character for _, owners in parts.values() for character in owners])
        chosen = np.array([_split_of(part, owner) == split for part, (_, owners) in parts.items() for owner in owners])
        drawings = torch.cat([images for images, _ in parts.values()])[chosen]
        names, labels = np.unique(characters[chosen], return_inverse=True)

        variants = {f"rot{90 * turns:03}": drawings.rot90(turns, (2, 3)) for turns in range(4)}
        if self.mirrored and split == "train":
            variants |= {f"{name}/mirrored": images.flip(3) for name, images in variants.items()}
        return ImageSet(
            torch.cat(list(variants.values())),
            torch.cat([torch.from_numpy(labels) + place * len(names) for place in range(len(variants))]),
            [f"{name}/{variant}" for variant in variants for name in names],
        )

    def _drawings(self, part: str) -> tuple[Tensor, list[str]]:
        """The images, and each one's ``alphabet/character``."""
        digest, count = PARTS[part]
        source = Source("omniglot", [f"{part}.zip", part], f"{PUBLISHER}/{part}.zip", f"md5:{digest}")
        path = source.locate(self.root)

        def decode() -> tuple[Tensor, list[str]]:
            try:
                files = sorted((name, contents) for name, contents in members(path) if is_image(Path(name)))
            except DAMAGE as error:
                raise source.damaged(path, f"it cannot be unpacked ({error})") from None
            if len(files) != count:
                raise source.damaged(path, f"it holds {len(files)} drawings, not {count}")
            owners = ["/".join(name.split("/")[-3:-1]) for name, _ in files]
            return decoded([contents for _, contents in files], self.read), owners

        return cached(f"omniglot-{part}", files_under(path), decode)


def _split_of(part: str, character: str) -> Split:
    if character.startswith(VAL_ALPHABETS):
        return "val"
    return "test" if part == "images_evaluation" and character >= FIRST_TEST_CHARACTER else "train"

"""Omniglot, by Brenden Lake, Ruslan Salakhutdinov and Joshua Tenenbaum, in the split of Vinyals et al. (2016)."""

import itertools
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
    """Handwritten characters at 28×28, bright on dark. Each rotation by a multiple of 90° is a class of its own.

    Args:
        root: The folder of data sets; by default ``NSAI_DATA``, or else a download.
        mirrored: Whether mirror images of the training characters are further classes.
    """

    size, channels = 28, 1

    def __init__(self, root: Path | None = None, mirrored: bool = False, **shared: Any) -> None:
        super().__init__(**shared)
        self.root = root
        self.mirrored = mirrored

    def read(self, source: Path | bytes) -> Tensor:
        """Decode one drawing and invert it, because the published ones are dark on bright."""
        return 255 - super().read(source)

    def load(self, split: Split) -> ImageSet:
        """Load the characters of one split, with their rotations and any mirror images as further classes."""
        drawings, characters = self._drawings_of_split(split)
        names, labels = np.unique(characters, return_inverse=True)

        variants = {f"rot{90 * quarters:03}": drawings.rot90(quarters, (2, 3)) for quarters in range(4)}
        if self.mirrored and split == "train":
            variants |= {f"{name}/mirrored": images.flip(3) for name, images in variants.items()}
        return ImageSet(
            images=torch.cat(list(variants.values())),
            labels=torch.cat([torch.from_numpy(labels) + index * len(names) for index in range(len(variants))]),
            classes=[f"{name}/{variant}" for variant in variants for name in names],
        )

    def _drawings_of_split(self, split: Split) -> tuple[Tensor, list[str]]:
        """Gather a split's images and their characters. Vinyals's splits cut across the two published archives."""
        drawings: list[Tensor] = []
        characters: list[str] = []
        for part in PARTS:
            images, part_characters = self._drawings_of_part(part)
            in_split = [_split_of(part, character) == split for character in part_characters]
            drawings.append(images[np.array(in_split)])
            characters.extend(itertools.compress(part_characters, in_split))
        return torch.cat(drawings), characters

    def _drawings_of_part(self, part: str) -> tuple[Tensor, list[str]]:
        """Return the images of one published archive, and each one's ``alphabet/character``."""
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
            characters = ["/".join(name.split("/")[-3:-1]) for name, _ in files]
            return decoded([contents for _, contents in files], self.read), characters

        return cached(f"omniglot-{part}", files_under(path), decode)


def _split_of(part: str, character: str) -> Split:
    if character.startswith(VAL_ALPHABETS):
        return "val"
    return "test" if part == "images_evaluation" and character >= FIRST_TEST_CHARACTER else "train"

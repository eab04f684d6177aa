"""The user's own images, a folder a class."""

import logging
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from nsai.datamodules.base import Split
from nsai.datamodules.fewshot.base import FewShotData
from nsai.datamodules.splits import content_keys, held_out_apart
from nsai.errors import UserError, require
from nsai.fewshot import EpisodeSampler, EpisodeShape, ImageSet, Trials
from nsai.fewshot.folders import labelled_files
from nsai.io.image_files import range_of_files
from nsai.io.pixel_range import EIGHT_BITS, PixelRange

log = logging.getLogger(__name__)

_WAY, _IMAGES = 5, 4  # of a training episode, where the classes allow


class ImageFolders(FewShotData):
    """Trains on the support folder, and is scored on other images of the same classes.

    Args:
        val: Images to validate on, laid out like the support folder. By default a share of that is held out.
        test: Images to test on, likewise.
        val_fraction: The share to hold out, of each class with three images or more.
        size: The side that images are resized to.
        channels: 1 for grey, 3 for colour.
        episode: A training episode's ``[way, shot, queries]``. By default up to 5 classes and 4 images of each,
            from the classes with at least two.
        pixel_range: The values of black and white in images of more than 8 bits. By default they are measured.
    """

    def __init__(
        self,
        val: Path | None = None,
        test: Path | None = None,
        val_fraction: float = 0.2,
        size: int = 224,
        channels: Literal[1, 3] = 3,
        episode: tuple[int, int, int] | None = None,
        pixel_range: tuple[float, float] | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        require(size > 0, f"size must be at least 1, not {size}.")
        self.val, self.test, self.val_fraction = val, test, val_fraction
        self.size, self.channels, self.episode = size, channels, episode
        self._given_range = pixel_range and PixelRange(*pixel_range)

    @property
    def range_in_use(self) -> PixelRange:
        """The range that was given, or else the model's, or else that of the support images."""
        known = self._given_range or (self._spec and self._spec.pixel_range)
        return known or self.remembered("range", self._range_of_support) or EIGHT_BITS

    def _range_of_support(self) -> PixelRange | None:
        if self.support is None or not self.support.is_dir():
            return None
        return range_of_files(labelled_files(self.support, "--data.support"))

    def load(self, split: Split) -> ImageSet:
        """Read a split. One that is scored holds the support images first, and then any of its own."""
        others = {"train": None, "val": self.val, "test": self.test}[split]
        require(split != "test" or others is not None, "There are no test images. Name their folder with --data.test.")
        if split == "val" and others is None:
            return self.images("train")
        if (images := self.support_images(others and Path(others), split)) is None:
            raise UserError("Name the folder of your classes with --data.support; it holds a folder for each.")
        return images

    def training_sampler(self) -> EpisodeSampler:
        """Return what draws episodes from the support images that are not held out."""
        images, (ids, _) = self.images("train"), self._divided("val")
        if self.episode:
            remedy = "Images held out for validation do not count. Add images, or lower --data.episode."
            return EpisodeSampler(images.labels, images.classes, EpisodeShape(*self.episode), remedy, ids)
        counts = images.labels[ids].bincount()
        usable = counts[counts > 1]
        require(
            len(usable) > 1,
            f"Training needs two classes with two images each, and {self.support} has {len(usable)}. "
            "Add images, or use `nsai predict`, which needs no training with a pretrained backbone.",
        )
        each = min(int(usable.min()), _IMAGES)
        shape = EpisodeShape(min(len(usable), _WAY), each // 2, each - each // 2)
        return EpisodeSampler(images.labels, images.classes, shape, among=ids[counts[images.labels[ids]] > 1])

    def clean_trials(self, split: Split) -> dict[str, Trials]:
        """Return one episode, in which all the support classifies all the other images but its own copies."""
        images, (support, query) = self.images(split), self._divided(split)
        labels, copies = images.labels, images.are_copies(query, of=support)
        if copies.any():  # they would be right whatever the model has learned
            example = images.names[int(query[copies][0])]
            require(
                not copies.all(),
                f"Every image to score, such as {example}, is a copy of a support image, so the score would be too "
                f"high. Set --data.{split} to a folder of other images.",
            )
            log.info(f"Left out of the scores as copies of support images: {int(copies.sum())}, such as {example}.")
            query = query[~copies]
        return {"": Trials(support[None], labels[support][None], query[None], labels[query][None], len(images.classes))}

    def _divided(self, split: Split) -> tuple[Tensor, Tensor]:
        """Return the ids of the split's support images and of its queries."""
        support = self.images("train")
        ids = torch.arange(len(self.images(split)))
        if len(ids) > len(support):
            return ids[: len(support)], ids[len(support) :]
        held = torch.zeros(len(ids), dtype=torch.bool)
        for members in ids.split(support.labels.unique_consecutive(return_counts=True)[1].tolist()):
            if len(members) > 2:
                keys = [[key] for key in content_keys(support.images[members])]
                one_class = np.ones((len(members), 1), dtype=bool)
                held[members[held_out_apart(keys, one_class, self.val_fraction, seed=0, keep=2).val]] = True
        require(
            bool(held.any()),
            f"No class in {self.support} has three different images, so none can be held out for validation. "
            "Add images or give --data.val; `nsai predict` needs neither with a pretrained backbone.",
        )
        return ids[~held], ids[held]

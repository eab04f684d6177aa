"""What the few-shot DataModules share: training episodes, evaluation batches, and the support folder."""

import logging
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nsai.datamodules.augmentation import Augmentation
from nsai.datamodules.base import Data, Split
from nsai.datamodules.batching import Batches
from nsai.errors import require
from nsai.fewshot import Corruption, Episode, EpisodeSampler, FewShotSpec, ImageBatch, ImageSet, Queries, Trials
from nsai.fewshot.folders import class_folders, images_under
from nsai.fewshot.images import EvaluationSet, images_at_once
from nsai.io.image_files import decoded
from nsai.io.images import read_image
from nsai.io.pixel_range import EIGHT_BITS, PixelRange

log = logging.getLogger(__name__)

_MOST_ON_DEVICE = 2**31  # bytes


class FewShotData(Data):
    """Images that are decoded once, and cut into episodes by index.

    Args:
        support: A folder with a folder of images for each class: the classes that ``predict`` chooses among.
        episodes: Training episodes per epoch, shared among the devices.
        augmentation: Distortions of the training images.
        turned: How many classes of a training episode get each of the three quarter turns, and count as new ones.
        corruption: Damage to the validation and test data.

    Attributes:
        size: The side of an image.
        channels: 1 for grey, 3 for colour.
    """

    spec_type = FewShotSpec
    size: int
    channels: int

    def __init__(
        self,
        support: Path | None = None,
        episodes: int = 100,
        augmentation: Augmentation = Augmentation(),
        turned: int = 0,
        corruption: Corruption = Corruption(),
    ) -> None:
        super().__init__()
        require(episodes > 0, f"episodes must be at least 1, not {episodes}.")
        self.support, self.episodes = support and Path(support), episodes
        self.augmentation, self.turned, self.corruption = augmentation, turned, corruption
        self._trained_support: str | None = None
        self._spec: FewShotSpec | None = None

    @abstractmethod
    def load(self, split: Split) -> ImageSet:
        """Read one split."""

    @abstractmethod
    def training_sampler(self) -> EpisodeSampler:
        """Return what draws episodes from the training split."""

    @abstractmethod
    def clean_trials(self, split: Split) -> dict[str, Trials]:
        """Return the episodes to score, by the ending of their scores' names. The main ones have the ending ``""``."""

    def use(self, knowledge: None = None, spec: FewShotSpec | None = None) -> None:
        """Scale images as the training images of this spec were scaled."""
        self._spec = spec

    @property
    def range_in_use(self) -> PixelRange:
        """The range by which image files are scaled. The benchmarks have 8 bits."""
        return EIGHT_BITS

    def describe(self) -> FewShotSpec:
        """Read the training images, and return their description."""
        self.trials("val")  # an episode that the images cannot fill is refused before any work
        shape = (self.channels, self.size, self.size)
        return FewShotSpec(
            image_shape=shape,
            classes=self.training_classes,
            pixel_range=self.range_in_use,
            support=self.support_images(),
        )

    def read(self, source: Path | bytes) -> Tensor:
        """Read one image as the model takes it."""
        return read_image(source, self.size, self.channels, self.range_in_use)

    def images(self, split: Split) -> ImageSet:
        """Return a whole split."""
        return self.remembered((split, self.range_in_use), lambda: self.load(split))

    def trials(self, split: Split) -> dict[str, Trials]:
        """Return `clean_trials`, with any wrong labels that the corruption asks for."""
        clean = self.remembered(("trials", split), lambda: self.clean_trials(split))
        return {name: self.corruption.of_trials(trials) for name, trials in clean.items()}

    def support_images(self, others: Path | None = None, split: Split = "train") -> ImageSet | None:
        """Return the images of the support folder, and after them those of the folder ``others``.

        Returns:
            ``None`` if no support folder is named, or if it is that of a checkpoint and is gone.
        """
        if self.support is None or (str(self.support) == self._trained_support and not self.support.exists()):
            return None
        variant = f"{type(self).__name__}-{self.channels}x{self.size} {self.range_in_use!r}"
        return replace(class_folders(self.support, others, split, self.read, variant), pixel_range=self.range_in_use)

    @property
    def training_classes(self) -> int:
        """The number of classes that training episodes can hold."""
        return len(self.images("train").classes) * (4 if self.turned else 1)

    def train_dataloader(self) -> Iterable[Episode]:
        """Return this rank's episodes. The images stay on the device if they take at most 2 GiB."""
        sampler, split = self.training_sampler(), self.images("train")
        on_device = split.images.nbytes <= _MOST_ON_DEVICE
        device = self.trainer.strategy.root_device if self.trainer and on_device else torch.device("cpu")
        images, labels = split.images.to(device), split.labels.to(device)

        def load(drawn: Tensor) -> Iterator[Episode]:
            drawn = drawn.to(device)  # [episodes, way, shot + queries]
            for ids, classes in zip(drawn, labels[drawn[..., 0]], strict=True):
                chosen = images.index_select(0, ids.flatten()).unflatten(0, ids.shape)
                yield Episode(chosen, classes, sampler.shape.shot)

        return self.training_batches(self.episodes, sampler.draw, load)

    def val_dataloader(self) -> Batches[ImageBatch]:
        """Return this rank's batches of the validation images."""
        return self._in_order("val")

    def test_dataloader(self) -> Batches[ImageBatch]:
        """Return this rank's batches of the test images."""
        return self._in_order("test")

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Turn and augment a training episode, on its device."""
        if not isinstance(batch, Episode):
            return batch
        if self.turned:
            batch = batch.turned(self.turned, self.training_classes // 4)
        return batch._replace(images=self.augmentation(batch.images.flatten(0, 1)).unflatten(0, batch.images.shape[:2]))

    def batches_from(self, path: Path) -> Iterator[Queries]:
        """Read an image or a folder of them. Each batch names the support, if there is one."""
        support = self.support_images()
        if support is None and self.support:
            log.warning(
                f"The support folder {self.support} does not exist. Predictions use the classes and support "
                "images stored in the checkpoint. To use others, set --data.support to their folder."
            )
        files = images_under(path) if path.is_dir() else [path]
        require(bool(files), f"There are no images in {path}.")
        step = images_at_once(self.size)
        for start in range(0, len(files), step):
            batch = files[start : start + step]
            names = [file.relative_to(path).as_posix() if path.is_dir() else file.name for file in batch]
            yield Queries(names, decoded(batch, self.read), support, self.range_in_use)

    def state_dict(self) -> dict[str, Any]:
        """Add the support folder, whose images a checkpoint holds embedded, so that it may be gone later."""
        return super().state_dict() | {"support": self.support and str(self.support)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        super().load_state_dict(state_dict)
        self._trained_support = state_dict["support"]

    def _in_order(self, split: Split) -> Batches[ImageBatch]:
        whole = EvaluationSet(self.images(split), self.trials(split), corrupted=self.corruption != Corruption())

        def batch(ids: Tensor) -> ImageBatch:
            images = whole.images.images.index_select(0, ids)
            return ImageBatch(ids, self.corruption.of_images(images, seed=int(ids[:1].sum())), whole)

        return self.ordered(len(whole.images), images_at_once(self.size), lambda ids: map(batch, ids))

"""What the few-shot DataModules share: training episodes, evaluation batches, and the support folder."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nsai.datamodules.augmentation import Augmentation
from nsai.datamodules.base import Data, Split
from nsai.datamodules.batching import Batches
from nsai.errors import UserError, require
from nsai.fewshot import Corruption, Episode, EpisodeSampler, ImageBatch, ImageSet, Queries, Trials
from nsai.fewshot.folders import class_folders, images_under
from nsai.fewshot.images import images_at_once
from nsai.io.image_files import decoded
from nsai.io.images import read_image

_MOST_ON_DEVICE = 2**31  # bytes


class FewShotData(Data):
    """Images decoded once, and cut into episodes by index.

    Args:
        support: A folder with a folder of images for each class: the classes that ``predict`` chooses among.
        episodes: Training episodes an epoch, shared among the devices.
        augmentation: Distortions of the training images.
        turned: How many classes of a training episode get each of the three quarter turns, and count as new ones.
        corruption: Damage to the validation and test data.

    Attributes:
        size: The side of an image.
        channels: 1 for grey, 3 for colour.
    """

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

    @abstractmethod
    def load(self, split: Split) -> ImageSet:
        """Read one split."""

    @abstractmethod
    def training_sampler(self) -> EpisodeSampler:
        """Of the training split's images."""

    @abstractmethod
    def clean_trials(self, split: Split) -> dict[str, Trials]:
        """What to score, by the ending of its scores' names. The first has none."""

    def read(self, source: Path | bytes) -> Tensor:
        """One image as the model takes it."""
        return read_image(source, self.size, self.channels)

    def images(self, split: Split) -> ImageSet:
        return self.remembered(split, lambda: self.load(split))

    def trials(self, split: Split) -> dict[str, Trials]:
        return {name: self.corruption.of_trials(trials) for name, trials in self.clean_trials(split).items()}

    def support_images(self, others: Path | None = None, split: Split = "train") -> ImageSet | None:
        """The support folder's, then the others'. None if it is not named, or is a checkpoint's own and gone."""
        if self.support is None or (str(self.support) == self._trained_support and not self.support.exists()):
            return None
        variant = f"{type(self).__name__}-{self.channels}x{self.size}"
        return class_folders(self.support, others, split, self.read, variant)

    @property
    def training_classes(self) -> int:
        return len(self.images("train").classes) * (4 if self.turned else 1)

    @property
    def epoch_seed(self) -> list[int]:
        return [self.order_seed, self.epoch]

    @property
    def episode_indices(self) -> range:
        """This rank's episodes of an epoch. Every rank has as many."""
        rank, ranks = self.shard
        return range(rank, self.episodes + -self.episodes % ranks, ranks)

    def train_dataloader(self) -> Iterable[Episode]:
        sampler, split, mine = self.training_sampler(), self.images("train"), self.episode_indices
        fits = self.trainer and split.images.nbytes <= _MOST_ON_DEVICE
        device = self.trainer.strategy.root_device if self.trainer and fits else torch.device("cpu")
        images, labels = split.images.to(device), split.labels.to(device)

        def episodes() -> Iterator[Episode]:
            drawn = sampler.draw(mine.stop, self.epoch_seed)[mine.start :: mine.step].to(device)
            for ids, classes in zip(drawn, labels[drawn[..., 0]], strict=True):
                yield Episode(
                    images.index_select(0, ids.flatten()).unflatten(0, ids.shape), classes, sampler.shape.shot
                )

        return Batches(episodes, len(mine))

    def val_dataloader(self) -> Batches[ImageBatch]:
        return self._in_order("val")

    def test_dataloader(self) -> Batches[ImageBatch]:
        return self._in_order("test")

    def _in_order(self, split: Split) -> Batches[ImageBatch]:
        images = self.images(split).images

        def cut(ids: Tensor) -> ImageBatch:
            return ImageBatch(ids, self.corruption.of_images(images.index_select(0, ids), seed=int(ids[:1].sum())))

        return self.ordered(cut, len(images), images_at_once(self.size))

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if not isinstance(batch, Episode):
            return batch
        if self.turned:
            batch = batch.turned(self.turned, self.training_classes // 4)
        return batch._replace(images=self.augmentation(batch.images.flatten(0, 1)).unflatten(0, batch.images.shape[:2]))

    def batches_from(self, path: Path) -> Iterator[Queries]:
        files = images_under(path) if path.is_dir() else [path]
        if not files:
            raise UserError(f"There are no images in {path}.")
        step = images_at_once(self.size)
        for start in range(0, len(files), step):
            batch = files[start : start + step]
            names = [file.relative_to(path).as_posix() if path.is_dir() else file.name for file in batch]
            yield Queries(names, decoded(batch, self.read))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"support": self.support and str(self.support)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._trained_support = state_dict["support"]

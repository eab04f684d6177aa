"""Episodes from learn2learn task sets."""

import random
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from nsai.datamodules.base import Split
from nsai.datamodules.fewshot.benchmark import Benchmark
from nsai.errors import UserError, require
from nsai.fewshot import Episode, ImageSet


class Taskset(Protocol):
    """The part that nsai uses of ``learn2learn.data.Taskset``."""

    dataset: Any

    def sample(self) -> tuple[Tensor, Tensor]: ...


class Tasksets(Benchmark):
    """Trains on the tasks of a learn2learn ``Taskset``, with its transforms. For use from Python.

    In each task, the first ``train_shot`` images of a class are its support. Validation and test embed the data
    sets behind their task sets once, and draw episodes of ``way`` and ``shot`` from those.

    Args:
        train: Gives ``(images, labels)``, with square images as bytes or in [0, 1], and as many of each class.
        val: A task set of other classes.
        test: Likewise.
    """

    def __init__(self, train: Taskset, val: Taskset, test: Taskset | None = None, **shared: Any) -> None:
        super().__init__(**shared)
        self.train, self.val, self.test = train, val, test
        self.channels, self.size, _ = train.dataset[0][0].shape

    @property
    def training_classes(self) -> int:
        """Task sets renumber their labels, so the classes cannot be told apart across tasks."""
        return 0

    def load(self, split: Split) -> ImageSet:
        """Read every image of the data set behind a task set."""
        if (taskset := getattr(self, split)) is None:
            raise UserError("There is no test task set. Pass one: `Tasksets(train, val, test)`.")
        images, labels = zip(*(taskset.dataset[index] for index in range(len(taskset.dataset))), strict=True)
        classes, places = np.unique([int(label) for label in labels], return_inverse=True)
        return ImageSet(torch.stack(images), torch.from_numpy(places), list(map(str, classes)))

    def train_dataloader(self) -> Iterable[Episode]:
        """Return this rank's episodes, each sampled from the task set with a seed of its own."""
        return self.training_batches(
            self.episodes, lambda total, seed: [[*seed, index] for index in range(total)], self._episodes
        )

    def _episodes(self, seeds: Iterable[list[int]]) -> Iterator[Episode]:
        shot = self.train_shot or self.shot
        for seed in seeds:
            random.seed(repr(seed))  # learn2learn draws from Python's global generator
            images, labels = self.train.sample()
            classes, counts = labels.unique(return_counts=True)
            require(
                bool((counts == counts[0]).all() and counts[0] > shot),
                f"A task must hold as many images of each class, and more than the {shot} of its support, "
                f"not {counts.tolist()}. Set the task set's KShots to the shots and the queries together.",
            )
            yield Episode(images[labels.argsort(stable=True)].unflatten(0, (len(classes), -1)), classes, shot)

"""Episodes: a few classes, with a few labelled images and some queries of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nsai.errors import require


class EpisodeShape(NamedTuple):
    way: int  # classes
    shot: int  # support images a class
    queries: int  # query images a class


class Episode(NamedTuple):
    """One training step. Within it, a class's label is its row."""

    images: Tensor  # [way, shot + queries, channels, height, width]; each row starts with its support images
    classes: Tensor  # [way], each row's class in the data set
    shot: int

    def split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """From ``[way, shot + queries, ...]`` to the support's ``[way * shot, ...]`` and the queries'."""
        return values[:, : self.shot].flatten(0, 1), values[:, self.shot :].flatten(0, 1)

    @property
    def labels(self) -> tuple[Tensor, Tensor]:
        """Those of the support and of the queries, from 0 to ``way - 1``."""
        rows = torch.arange(len(self.images), device=self.images.device)
        return self.split(rows[:, None].expand(self.images.shape[:2]))

    def turned(self, rows: int, classes: int) -> "Episode":
        """With so many rows at each of the three quarter turns. n turns add ``n * classes`` to a row's class."""
        way = len(self.classes)
        require(0 <= 3 * rows <= way, f"turned must be from 0 to a third of an episode's {way} classes, not {rows}.")
        sizes = [way - 3 * rows, rows, rows, rows]
        return Episode(
            torch.cat([part.rot90(turns, (-2, -1)) for turns, part in enumerate(self.images.split(sizes))]),
            torch.cat([part + turns * classes for turns, part in enumerate(self.classes.split(sizes))]),
            self.shot,
        )


class Trials(NamedTuple):
    """Evaluation episodes, as ids in a set of images. Classes may differ in their number of images."""

    support: Tensor  # [episodes, support]
    support_labels: Tensor  # [episodes, support], from 0 to way - 1
    query: Tensor  # [episodes, queries]
    query_labels: Tensor  # [episodes, queries]
    way: int

    def part(self, episodes: slice, device: torch.device) -> "Trials":
        support, support_labels, query, query_labels = (table[episodes].to(device) for table in self[:4])
        return Trials(support, support_labels, query, query_labels, self.way)


class EpisodeSampler:
    """Draws episodes by index. Episode n of a seed is the same however many are drawn.

    Args:
        labels: ``[images]``, each one's class.
        names: Each class's name.
        shape: The episodes to draw.
        remedy: What to tell the user if the images are too few for them.
        among: The ids of the images to draw from; by default all. A class with none among them takes no part.
    """

    def __init__(
        self, labels: Tensor, names: Sequence[str], shape: EpisodeShape, remedy: str = "", among: Tensor | None = None
    ) -> None:
        way, shot, queries = self.shape = shape
        require(
            way > 1 and shot > 0 and queries > 0,
            f"An episode needs at least 2 classes, 1 shot and 1 query, not {way}, {shot} and {queries}.",
        )
        ids = np.arange(len(labels)) if among is None else among.numpy()
        self._by_class = ids[labels.numpy()[ids].argsort(kind="stable")]
        classes, self._starts, self._counts = np.unique(
            labels.numpy()[self._by_class], return_index=True, return_counts=True
        )
        require(len(classes) >= way, f"An episode needs {way} classes, and there are {len(classes)}. {remedy}")
        smallest = self._counts.argmin()
        require(
            self._counts[smallest] >= shot + queries,
            f"An episode needs {shot + queries} images a class ({shot} to support and {queries} to query), but "
            f"class {names[classes[smallest]]!r} has {self._counts[smallest]}. {remedy}",
        )

    def draw(self, episodes: int, seed: Sequence[int]) -> Tensor:
        """``[episodes, way, shot + queries]`` image ids."""
        way, shot, queries = self.shape
        chances = np.random.default_rng(seed).random((episodes, way, 1 + shot + queries, 2))
        classes = _distinct(np.array(len(self._counts)), chances[:, :, 0])
        members = _distinct(self._counts[classes], chances[:, :, 1:])
        return torch.from_numpy(self._by_class[self._starts[classes][..., None] + members])

    def trials(self, episodes: int, seed: Sequence[int]) -> Trials:
        ids = self.draw(episodes, seed)
        labels = torch.arange(self.shape.way)[:, None].expand_as(ids)
        support, query = slice(self.shape.shot), slice(self.shape.shot, None)
        tables = [table[..., part].flatten(1) for part in (support, query) for table in (ids, labels)]
        return Trials._make([*tables, self.shape.way])


def _distinct(sizes: NDArray[np.int64], chances: NDArray[np.float64]) -> NDArray[np.int64]:
    """From ``[..., count, 2]`` uniform numbers to ``[..., count]`` distinct integers below ``[...]`` sizes.

    This is Floyd's algorithm, whose cost does not grow with the sizes, and then a shuffle.
    """
    count = chances.shape[-2]
    chosen = np.empty(chances.shape[:-1], np.int64)
    for place in range(count):
        top = sizes - count + place
        draw = (chances[..., place, 0] * (top + 1)).astype(np.int64)
        chosen[..., place] = np.where((chosen[..., :place] == draw[..., None]).any(axis=-1), top, draw)
    return np.take_along_axis(chosen, chances[..., 1].argsort(axis=-1), axis=-1)

"""Episodes, and the sampler that draws them.

An N-way K-shot episode is a small classification task. It has N classes, each with K labelled *support* images and
some *query* images to classify.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nsai.errors import require


class EpisodeShape(NamedTuple):
    """The size of an episode."""

    way: int  # classes
    shot: int  # support images per class
    queries: int  # query images per class


class Episode(NamedTuple):
    """The batch of one training step. Each class has a row of images, and its label is the index of that row."""

    images: Tensor  # [way, shot + queries, channels, height, width]; each row starts with its support images
    classes: Tensor  # [way], each row's class in the data set
    shot: int

    def split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Separate values that are laid out like ``images`` into those of the support and those of the queries.

        Args:
            values: ``[way, shot + queries, ...]``.

        Returns:
            ``[way * shot, ...]`` and ``[way * queries, ...]``.
        """
        return values[:, : self.shot].flatten(0, 1), values[:, self.shot :].flatten(0, 1)

    @property
    def labels(self) -> tuple[Tensor, Tensor]:
        """Return the labels of the support and of the queries, from 0 to ``way - 1``, in the order of `split`."""
        rows = torch.arange(len(self.images), device=self.images.device)
        return self.split(rows[:, None].expand(self.images.shape[:2]))

    def turned(self, rows: int, classes: int) -> "Episode":
        """Rotate the last rows by 90, 180 and 270 degrees. A rotated class counts as a new class.

        Args:
            rows: How many rows to rotate by each of the three angles.
            classes: The number of classes in the data set. n quarter turns add ``n * classes`` to a row's class.

        Returns:
            An episode of the same shape.
        """
        way = len(self.classes)
        require(0 <= 3 * rows <= way, f"turned must be from 0 to a third of an episode's {way} classes, not {rows}.")
        sizes = [way - 3 * rows, rows, rows, rows]
        images = [part.rot90(quarters, (-2, -1)) for quarters, part in enumerate(self.images.split(sizes))]
        new_classes = [part + quarters * classes for quarters, part in enumerate(self.classes.split(sizes))]
        return Episode(torch.cat(images), torch.cat(new_classes), self.shot)


class Trials(NamedTuple):
    """Many evaluation episodes, given as indices into a set of images, so that each image is embedded only once.

    The classes of an episode may have different numbers of images.
    """

    support: Tensor  # [episodes, support]
    support_labels: Tensor  # [episodes, support], from 0 to way - 1
    query: Tensor  # [episodes, queries]
    query_labels: Tensor  # [episodes, queries]
    way: int

    def part(self, episodes: slice, device: torch.device) -> "Trials":
        """Return a slice of the episodes, on ``device``."""
        return Trials(
            support=self.support[episodes].to(device),
            support_labels=self.support_labels[episodes].to(device),
            query=self.query[episodes].to(device),
            query_labels=self.query_labels[episodes].to(device),
            way=self.way,
        )


class EpisodeSampler:
    """Draws episodes as image ids, uniformly and with no repeated class or image within an episode.

    Episode n of a seed is the same however many are drawn.

    Args:
        labels: ``[images]``, the class of each image.
        names: The name of each class.
        shape: The size of the episodes.
        remedy: What to tell the user if the images are too few for them.
        among: The ids of the images to draw from; by default all. A class with none among them takes no part.
    """

    def __init__(
        self, labels: Tensor, names: Sequence[str], shape: EpisodeShape, remedy: str = "", among: Tensor | None = None
    ) -> None:
        self.shape = shape
        way, shot, queries = shape
        require(
            way > 1 and shot > 0 and queries > 0,
            f"An episode needs at least 2 classes, 1 shot and 1 query, not {way}, {shot} and {queries}.",
        )
        ids = np.arange(len(labels)) if among is None else among.numpy()
        # Class n has the images `_by_class[_starts[n] : _starts[n] + _counts[n]]`.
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
        """Draw training episodes.

        Returns:
            ``[episodes, way, shot + queries]`` image ids.
        """
        way, shot, queries = self.shape
        # One call draws all random numbers, episode by episode, so an episode does not depend on how many follow it.
        # Each row has a pair of numbers for its class, and a pair for each of its images.
        uniforms = np.random.default_rng(seed).random((episodes, way, 1 + shot + queries, 2))
        classes = _sample_without_replacement(np.array(len(self._counts)), uniforms[:, :, 0])
        members = _sample_without_replacement(self._counts[classes], uniforms[:, :, 1:])
        return torch.from_numpy(self._by_class[self._starts[classes][..., None] + members])

    def trials(self, episodes: int, seed: Sequence[int]) -> Trials:
        """Draw the same episodes as `draw`, and lay them out for evaluation."""
        way, shot, _ = self.shape
        ids = self.draw(episodes, seed)
        labels = torch.arange(way)[:, None].expand_as(ids)
        return Trials(
            support=ids[..., :shot].flatten(1),
            support_labels=labels[..., :shot].flatten(1),
            query=ids[..., shot:].flatten(1),
            query_labels=labels[..., shot:].flatten(1),
            way=way,
        )


def _sample_without_replacement(sizes: NDArray[np.int64], uniforms: NDArray[np.float64]) -> NDArray[np.int64]:
    """Draw distinct integers by Floyd's algorithm, whose cost does not grow with the sizes, and shuffle them.

    Args:
        sizes: ``[...]``, the exclusive upper bound of each sample.
        uniforms: ``[..., count, 2]`` in [0, 1). The first of a pair chooses an integer, and the second its position.

    Returns:
        ``[..., count]``.
    """
    count = uniforms.shape[-2]
    chosen = np.empty(uniforms.shape[:-1], np.int64)
    for index in range(count):
        largest = sizes - count + index  # no earlier iteration could draw it
        drawn = (uniforms[..., index, 0] * (largest + 1)).astype(np.int64)
        is_taken = (chosen[..., :index] == drawn[..., None]).any(axis=-1)
        chosen[..., index] = np.where(is_taken, largest, drawn)
    return np.take_along_axis(chosen, uniforms[..., 1].argsort(axis=-1), axis=-1)

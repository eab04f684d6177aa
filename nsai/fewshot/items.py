"""Episodes from the items of a user's ``Dataset``, each an ``image`` with its ``label``."""

from collections import defaultdict
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from nsai.errors import require
from nsai.fewshot.episodes import Episode, EpisodeSampler, EpisodeShape, Trials
from nsai.fewshot.images import ImageSet
from nsai.io.items import Items, collate
from nsai.io.pixel_range import PixelRange, scaled_tensors

_WAY, _QUERIES, _EPISODES = 5, 16, 2000  # of the evaluation of a user's DataLoader


def images_of(items: Items, pixel_range: PixelRange | None = None) -> Tensor:
    """Return the items' images as ``[images, channels, height, width]``, scaled by the range if there is one."""
    images = items.stacked("image")
    require(images.ndim == 4, f"An item's image must be [channels, height, width], not {list(images.shape[1:])}.")
    require(
        not images.shape[3] <= 4 < images.shape[1],
        f"An item's image must be [channels, height, width], and {list(images.shape[1:])} has its channels last. "
        "Use `image.permute(2, 0, 1)`.",
    )
    return scaled_tensors(images, pixel_range)


def image_set_of(dataset: Any) -> ImageSet:
    """Read all the items of a ``Dataset`` or a list, such as the support images of the classes to predict."""
    is_indexed = isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset)
    items = collate([dataset[index] for index in range(len(dataset))] if is_indexed else list(dataset))
    require(len(items) > 0, "The support has no images.")
    classes, labels = np.unique(labels_of(items), return_inverse=True)
    return ImageSet(images_of(items), torch.from_numpy(labels), classes.tolist(), list(map(str, items.names(0))))


def way_and_shot_of(items: Items) -> tuple[int, int]:
    """Return the shape of the episodes to evaluate a batch in, which `EpisodeDatasets` notes in its items."""
    return items.values("way")[0] or _WAY, items.values("shot")[0] or 1


def labels_of(items: Items) -> tuple[str, ...]:
    """Return each item's class as text."""
    items.require_keys(["label"])
    return tuple(map(str, items.values("label")))


def episode_of(items: Items, pixel_range: PixelRange | None = None) -> Episode:
    """Make the largest episode that a batch holds, with as many images of each of its classes.

    The first half of a class's images are its support, unless the items have a key ``shot``. A batch without two
    classes of two images each gives an episode of no classes.
    """
    images, members = images_of(items, pixel_range), defaultdict(list)
    for place, label in enumerate(labels_of(items)):
        members[label].append(place)
    sizes = sorted(map(len, members.values()), reverse=True)
    # The `way` largest classes can each give as many images as the smallest of them has.
    shapes = [(way, size) for way, size in enumerate(sizes, start=1) if way > 1 and size > 1]
    way, size = max(shapes, key=lambda shape: shape[0] * shape[1], default=(0, 2))
    rows = [places[:size] for places in members.values() if len(places) >= size][:way]
    ids = torch.tensor(rows, dtype=torch.long).view(way, size)
    return Episode(images[ids], torch.arange(way), shot=items.values("shot")[0] or size // 2)


def trials_of(labels: Sequence[str], way: int, shot: int) -> Trials:
    """Draw 2,000 evaluation episodes, the same ones each time.

    Args:
        labels: The class of each image. A class with no more images than ``shot`` takes no part.
        way: The classes of an episode, if there are as many.
        shot: The support images of each.
    """
    classes, indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    usable = counts[counts > shot]
    require(len(usable) > 1, f"Evaluation needs two classes with {shot + 1} images each.")
    shape = EpisodeShape(min(len(usable), way), shot, queries=min(int(usable.min()) - shot, _QUERIES))
    among = torch.from_numpy(np.flatnonzero(counts[indices] > shot))
    return EpisodeSampler(torch.from_numpy(indices), classes.tolist(), shape, among=among).trials(_EPISODES, [0])

"""Episodes from the items of a user's ``Dataset``, each an ``image`` with its ``label``."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nsai.errors import require
from nsai.fewshot.episodes import Episode, EpisodeSampler, EpisodeShape, Trials
from nsai.io.items import Items
from nsai.io.pixel_range import PixelRange, scaled_tensors

_WAY, _QUERIES, _EPISODES = 5, 16, 2000  # of the evaluation of a user's DataLoader


def images_of(items: Items, pixel_range: PixelRange | None = None) -> Tensor:
    """Return the items' images as ``[images, channels, height, width]``, scaled by the range if there is one."""
    images = items.stacked("image")
    require(images.ndim == 4, f"An item's image must be [channels, height, width], not {list(images.shape[1:])}.")
    return scaled_tensors(images, pixel_range)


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


def one_shot_trials(labels: Sequence[str]) -> Trials:
    """Draw 2,000 evaluation episodes of up to 5 classes and one shot, the same ones each time.

    Args:
        labels: The class of each image. A class with a single image takes no part.
    """
    classes, indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    usable = counts[counts > 1]
    require(len(usable) > 1, "Evaluation needs two classes with two images each.")
    shape = EpisodeShape(min(len(usable), _WAY), shot=1, queries=min(int(usable.min()) - 1, _QUERIES))
    among = torch.from_numpy(np.flatnonzero(counts[indices] > 1))
    return EpisodeSampler(torch.from_numpy(indices), classes.tolist(), shape, among=among).trials(_EPISODES, [0])

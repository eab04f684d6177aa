"""A first look at a user's own loader, from which a learner describes the data."""

import math
from collections.abc import Iterable, Iterator, Sized
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset

from nsai.errors import require
from nsai.io.items import Items

_MOST_ITEMS = 2048
_MOST_BYTES = 2**24


class Sample(NamedTuple):
    """Some of the items that a loader gives."""

    items: Items
    total: int | None  # how many it gives in all, where that is known


def sample_of(loader: Any) -> Sample:
    """Read up to 2,048 items or 16 MiB: from all over a Dataset that has indices, or from the start of a stream."""
    require(
        isinstance(loader, Iterable) and not isinstance(loader, Iterator | dict),
        "The training data must be one DataLoader, which can be read more than once, or a DataModule.",
    )
    batches: list[Items] = []
    items = size = 0
    with torch.random.fork_rng(devices=[]):  # looking at the data must not change the run
        for batch in map(Items.of, _at_random(loader)):
            batches.append(batch)
            items, size = items + len(batch), size + batch.nbytes
            if items >= _MOST_ITEMS or size >= _MOST_BYTES:
                break
        else:
            require(items > 0, "The training DataLoader gives no items.")
            return Sample(Items.joined(batches), items)
    return Sample(Items.joined(batches), _total(loader, math.ceil(items / len(batches))))


def _at_random(loader: Iterable[Any]) -> Iterable[Any]:
    """Shuffle a loader where that is possible, since a data set may well be sorted by its labels."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset) or not loader.batch_size:
        return loader
    # The user's sampler is kept, since it may leave out items that training must not see.
    indices = list(loader.sampler)
    chosen = torch.randperm(len(indices), generator=torch.Generator().manual_seed(0))[:_MOST_ITEMS].tolist()
    return DataLoader(
        loader.dataset,
        loader.batch_size,
        sampler=[indices[place] for place in chosen],
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
    )


def _total(loader: Any, batch_size: int) -> int | None:
    try:
        return len(loader) * batch_size if isinstance(loader, Sized) else None
    except TypeError:  # a stream
        return None

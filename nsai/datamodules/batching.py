"""Whole batches by index, shared out exactly among the ranks.

These are plain iterables: a ``DataLoader`` would add cost to each step, and Lightning would shard it again.
"""

import math
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

B = TypeVar("B")


class Shard(NamedTuple):
    rank: int = 0
    ranks: int = 1


class InOrder:
    """Each example once. Batch n goes to rank n modulo the ranks, so batches are the same on any hardware.

    A rank left with nothing gets one empty batch, since Lightning needs every rank to take a step.
    """

    def __init__(self, examples: int, batch_size: int, shard: Shard) -> None:
        batches = torch.arange(examples).split(batch_size)
        self._batches = batches[shard.rank :: shard.ranks] or (torch.arange(0),)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._batches)


class Shuffled:
    """A new order each epoch, in batches of nearly equal size, and as many on every rank."""

    def __init__(self, examples: int, batch_size: int, shard: Shard, seed: int, epoch: Callable[[], int]) -> None:
        self._examples, self._shard, self._seed, self._epoch = examples, shard, seed, epoch
        self._steps = math.ceil(examples / (batch_size * shard.ranks))

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Tensor]:
        order = np.random.default_rng([self._seed, self._epoch()]).permutation(self._examples)
        batches = self._steps * self._shard.ranks
        order = np.resize(order, max(len(order), batches))  # repeats only where a batch would be empty
        return iter(torch.from_numpy(order).tensor_split(batches)[self._shard.rank :: self._shard.ranks])


class Batches(Generic[B]):
    """A loader of known length, which calls ``epoch`` when its first batch is asked for.

    On a resume, Lightning makes the iterator before it sets the epoch.
    """

    def __init__(self, epoch: Callable[[], Iterator[B]], length: int) -> None:
        self._epoch, self._length = epoch, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[B]:
        yield from self._epoch()

"""Sharing batches exactly among the ranks.

The loaders here are plain iterables. A ``DataLoader`` would add to the cost of each step, and Lightning would pad its
shards with repeated examples, which skews scores.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from nsai.callbacks.trainer_state import seeding_epoch

T = TypeVar("T")


class Shard(NamedTuple):
    """One rank's part of the work. Batch n goes to rank n modulo the number of ranks."""

    rank: int = 0
    ranks: int = 1

    def of(self, batches: Any) -> Any:
        """Return this rank's part of a sequence or a tensor that has one entry per batch."""
        return batches[self.rank :: self.ranks]

    def of_stream(self, batches: Iterable[T], filler: Any = None) -> Iterator[T]:
        """Return this rank's part of a stream, in which every rank has as many batches.

        If the last round is short, the ranks that it leaves out get ``filler``. With no filler, it is dropped.
        """
        copies = [iter(batches)] * self.ranks
        rounds = zip(*copies, strict=False) if filler is None else itertools.zip_longest(*copies, fillvalue=filler)
        return (batches_of_round[self.rank] for batches_of_round in rounds)

    def evened(self, batches: int) -> int:
        """Round a number of batches up so that every rank has as many, as training needs."""
        return math.ceil(batches / self.ranks) * self.ranks


class Batches(Generic[T]):
    """A loader that calls ``make_epoch`` only when an epoch's first batch is asked for.

    On a resume, Lightning makes the iterator before it has restored the number of the epoch.

    Args:
        make_epoch: Returns the batches of one epoch.
        length: Their number, or ``None`` for a stream.
    """

    def __init__(self, make_epoch: Callable[[], Iterable[T]], length: int | None) -> None:
        self._make_epoch, self._length = make_epoch, length

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("A stream has no length.")
        return self._length

    def __iter__(self) -> Iterator[T]:
        yield from self._make_epoch()

    def map(self, change: Callable[[T], Any]) -> "Batches[Any]":
        """Return a loader of the same batches, each passed through ``change``."""
        return Batches(lambda: map(change, self), self._length)


def shuffled_ids(examples: int, batches: int, seed: Sequence[int]) -> Sequence[Tensor]:
    """Deal the ids of the examples out at random, into batches of nearly equal size."""
    order = np.random.default_rng(seed).permutation(examples)
    order = np.resize(order, max(examples, batches))  # examples repeat only where a batch would be empty
    return torch.from_numpy(order).tensor_split(batches)


class ShardedData(LightningDataModule):
    """A DataModule that shares its batches among the ranks itself. Without a Trainer, there is one rank.

    Attributes:
        order_seed: With the number of an epoch, it decides that epoch's batches.
    """

    def __init__(self) -> None:
        super().__init__()
        self.order_seed = torch.initial_seed()
        self._epochs_begun = 0

    @property
    def shard(self) -> Shard:
        """This process's part of the work."""
        return Shard(self.trainer.global_rank, self.trainer.world_size) if self.trainer else Shard()

    def begin_epoch(self) -> list[int]:
        """Return the seed of the training epoch that is starting, as ``[order_seed, epoch]``."""
        self._epochs_begun += 1
        if self.trainer is None:
            return [self.order_seed, self._epochs_begun - 1]
        return [self.order_seed, seeding_epoch(self.trainer)]

    def training_batches(
        self, batches: int, draw: Callable[[int, list[int]], Any], load: Callable[[Any], Iterable[T]]
    ) -> Batches[T]:
        """Make this rank's training loader.

        Args:
            batches: How many batches all ranks together should take in an epoch. It is rounded up.
            draw: Given that number and the epoch's seed, returns a sequence that says what each batch holds.
            load: Turns this rank's part of that sequence into its batches.
        """
        shard = self.shard
        total = shard.evened(batches)
        return Batches(lambda: load(shard.of(draw(total, self.begin_epoch()))), total // shard.ranks)

    def shuffled(self, examples: int, batch_size: int, load: Callable[[Sequence[Tensor]], Iterable[T]]) -> Batches[T]:
        """Make a training loader that takes each example once per epoch. ``load`` gets the ids of each batch."""
        batches = math.ceil(examples / batch_size)
        return self.training_batches(batches, lambda total, seed: shuffled_ids(examples, total, seed), load)

    def ordered(self, examples: int, batch_size: int, load: Callable[[Sequence[Tensor]], Iterable[T]]) -> Batches[T]:
        """Make an evaluation loader that takes each example once, in batches that are the same on any hardware.

        A rank that is left with nothing gets one empty batch, since Lightning needs every rank to take a step.
        """
        ids = self.shard.of(torch.arange(examples).split(batch_size)) or (torch.arange(0),)
        return Batches(lambda: load(ids), len(ids))

    def state_dict(self) -> dict[str, Any]:
        """Return what a resumed run needs in order to draw the same batches as an unbroken one."""
        return {"order_seed": self.order_seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.order_seed = state_dict["order_seed"]

"""Bringing together what several devices have seen."""

import itertools
from typing import TypeVar

from lightning.pytorch import Trainer

T = TypeVar("T")


def in_input_order(trainer: Trainer, batches: list[T]) -> list[T]:
    """Every rank's values, from one value a batch. All ranks must call this.

    In validation, test and prediction, batch n goes to rank n modulo the ranks.
    """
    ranks = [trainer.strategy.broadcast(batches, src=rank) for rank in range(trainer.world_size)]
    return [batch for turn in itertools.zip_longest(*ranks) for batch in turn if batch is not None]

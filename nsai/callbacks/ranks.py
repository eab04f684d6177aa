"""Bringing together what several devices have seen."""

import itertools
import re
import warnings
from typing import TypeVar

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

T = TypeVar("T")


def in_input_order(trainer: Trainer, batches: list[T]) -> list[T]:
    """Every rank's values, from one value a batch. All ranks must call this.

    In validation, test and prediction, batch n goes to rank n modulo the ranks.
    """
    ranks = [trainer.strategy.broadcast(batches, src=rank) for rank in range(trainer.world_size)]
    return [batch for turn in itertools.zip_longest(*ranks) for batch in turn if batch is not None]


def log_agreed(module: LightningModule, name: str, value: Tensor, prog_bar: bool = False) -> None:
    """Log an epoch's value that is already the same on every rank, which Lightning would advise to sync again."""
    if module.trainer.world_size > 1:
        warnings.filterwarnings("ignore", re.escape(f"It is recommended to use `self.log({name!r}"))
    module.log(name, value, prog_bar=prog_bar, rank_zero_only=True)

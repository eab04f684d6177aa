"""Gather and log values across the ranks of a distributed run."""

import itertools
import re
import warnings
from typing import TypeVar

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

T = TypeVar("T")


def in_input_order(trainer: Trainer, batches: list[T]) -> list[T]:
    """Gather one value per batch from every rank, in the order of the data. All ranks must call this.

    In validation, test and prediction, batch n goes to rank n modulo the number of ranks, so this interleaves them.

    Args:
        trainer: Its strategy does the communication.
        batches: This rank's values. They must be picklable, and not ``None``.

    Returns:
        The values of all ranks, on every rank.
    """
    by_rank = [trainer.strategy.broadcast(batches, src=rank) for rank in range(trainer.world_size)]
    return [batch for step in itertools.zip_longest(*by_rank) for batch in step if batch is not None]


def log_agreed(
    module: LightningModule, name: str, value: Tensor | float, prog_bar: bool = False, logger: bool | None = None
) -> None:
    """Log an epoch's value that is already the same on every rank, without Lightning's advice to sync it."""
    if module.trainer.world_size > 1:
        warnings.filterwarnings("ignore", re.escape(f"It is recommended to use `self.log({name!r}"))
    module.log(name, value, prog_bar=prog_bar, logger=logger, rank_zero_only=True)

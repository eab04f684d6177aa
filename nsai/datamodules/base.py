"""What all DataModules share."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from nsai.datamodules.batching import Shard, Shuffled
from nsai.errors import UserError, require


class Data(LightningDataModule, ABC):
    """Shards batches among ranks, and takes the input of ``predict``.

    Attributes:
        predict_input: The file or folder to predict on: the command line's ``--input``.
    """

    def __init__(self) -> None:
        super().__init__()
        self.predict_input: Path | None = None
        self.order_seed = torch.initial_seed()

    @property
    def shard(self) -> Shard:
        return Shard(self.trainer.global_rank, self.trainer.world_size) if self.trainer else Shard()

    @property
    def epoch(self) -> int:
        return self.trainer.current_epoch if self.trainer else 0

    def shuffled(self, examples: int, batch_size: int) -> Shuffled:
        return Shuffled(examples, batch_size, self.shard, self.order_seed, lambda: self.epoch)

    @abstractmethod
    def batches_from(self, path: Path) -> Iterable[Any]:
        """The batches of a user's input to ``predict``, in order."""

    def predict_dataloader(self) -> Iterator[Any]:
        if self.predict_input is None:
            raise UserError("Name what to predict on with --input.")
        path = Path(self.predict_input)
        require(path.exists(), f"The input {path} does not exist.")
        mine = itertools.islice(self.batches_from(path), self.shard.rank, None, self.shard.ranks)
        return itertools.chain([next(mine, ())], mine)  # Lightning needs every rank to take a step

    def state_dict(self) -> dict[str, Any]:
        return {"order_seed": self.order_seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.order_seed = state_dict["order_seed"]


def held_out(count: int, share: float, seed: int) -> tuple[Tensor, Tensor]:
    """The ids to train on and, drawn by ``seed``, at least one to validate on. Both are in order."""
    require(0 < share < 1, f"val_fraction must be above 0 and below 1, not {share}.")
    require(count > 1, "One example is too few to hold some out for validation.")
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    size = min(max(round(count * share), 1), count - 1)
    return order[size:].sort().values, order[:size].sort().values

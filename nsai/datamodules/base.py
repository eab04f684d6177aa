"""What all DataModules share."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from nsai.datamodules.batching import Batches, InOrder, Shard, Shuffled
from nsai.errors import UserError, require
from nsai.io.checkpoints import KEY, read_checkpoint
from nsai.io.trust import class_name, rebuilt

T = TypeVar("T")
Split = Literal["train", "val", "test"]


class Data(LightningDataModule, ABC):
    """Shards batches among ranks, and takes the input of ``predict``.

    Attributes:
        predict_input: The file or folder to predict on: the command line's ``--input``.
    """

    def __init__(self) -> None:
        super().__init__()
        self.predict_input: Path | None = None
        self.order_seed = torch.initial_seed()
        self._preprocessing: dict[str, Any] = {}
        self._remembered: dict[Hashable, Any] = {}
        self._remembered_for = self._preprocessing

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | Path, **arguments: Any) -> Self:  # type: ignore[override]
        """The DataModule of a command-line run, with ``arguments`` in place of its stored ones."""
        checkpoint = read_checkpoint(checkpoint_path)
        if (config := checkpoint[KEY].get("config")) is None:
            raise UserError(f"{checkpoint_path} is from a Python program. Make the DataModule as that did.")
        data = rebuilt(cls, config["data"], arguments, checkpoint_path)
        data.load_state_dict(checkpoint[class_name(config["data"])])
        return data

    @property
    def shard(self) -> Shard:
        return Shard(self.trainer.global_rank, self.trainer.world_size) if self.trainer else Shard()

    @property
    def epoch(self) -> int:
        return self.trainer.current_epoch if self.trainer else 0

    @property
    def preprocessing(self) -> dict[str, Any]:
        """What the training data settled about reading inputs. The model keeps it, for whichever data it meets next."""
        return getattr(self.trainer and self.trainer.lightning_module, "preprocessing", self._preprocessing)

    def remembered(self, key: Hashable, load: Callable[[], T]) -> T:
        """What ``load`` gives, once for each key and preprocessing."""
        if self._remembered_for is not self.preprocessing:
            self._remembered_for, self._remembered = self.preprocessing, {}
        if key not in self._remembered:
            self._remembered[key] = load()
        return self._remembered[key]

    def learners(self, attribute: str, kind: type[T], learner: str) -> T:
        """An attribute of the model that is being run."""
        value = getattr(self.trainer and self.trainer.lightning_module, attribute, None)
        if not isinstance(value, kind):
            raise UserError(f"{type(self).__name__} is data for {learner} in a Trainer.")
        return value

    def shuffled(self, cut: Callable[[Tensor], T], examples: int, batch_size: int) -> Batches[T]:
        """This rank's share of each epoch."""
        sampler = Shuffled(examples, batch_size, self.shard, self.order_seed, lambda: self.epoch)
        return Batches(lambda: map(cut, sampler), len(sampler))

    def ordered(self, cut: Callable[[Tensor], T], examples: int, batch_size: int) -> Batches[T]:
        """This rank's share of the examples."""
        sampler = InOrder(examples, batch_size, self.shard)
        return Batches(lambda: map(cut, sampler), len(sampler))

    @abstractmethod
    def batches_from(self, path: Path) -> Iterable[Any]:
        """The batches of a user's input to ``predict``, in order."""

    def predict_dataloader(self) -> Iterator[Any]:
        """Every rank takes as many steps, if need be with an empty batch, so that they can meet after each."""
        if self.predict_input is None:
            raise UserError("Name what to predict on with --input or, in Python, the DataModule's `predict_input`.")
        path = Path(self.predict_input)
        require(path.exists(), f"The input {path} does not exist.")
        turns = itertools.zip_longest(*[iter(self.batches_from(path))] * self.shard.ranks, fillvalue=())
        return (turn[self.shard.rank] for turn in turns)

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

"""What the DataModules of all methods share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar

import torch
from torch import Tensor

from nsai.datamodules.batching import ShardedData
from nsai.errors import UserError, require
from nsai.io.checkpoints import KEY, read_checkpoint
from nsai.io.trust import class_name, rebuilt
from nsai.spec import Spec

T = TypeVar("T")
Split = Literal["train", "val", "test"]


class Data(ShardedData, ABC):
    """The base of a method's DataModules. It describes its training data, and gives that method's typed batches.

    A DataModule never sees its learner. It is handed values through `use`, and hands back a spec from `describe`.

    Attributes:
        spec_type: The kind of spec that `describe` returns, which says what learners the data is for.
        predict_input: The file or folder to predict on, which is the command line's ``--input``.
        predict_explanations: Whether predictions will be explained, which may call for smaller batches.
    """

    spec_type: ClassVar[type[Spec]] = Spec

    def __init__(self) -> None:
        super().__init__()
        self.predict_input: Path | None = None
        self.predict_explanations = True
        self._remembered: dict[Hashable, Any] = {}

    def use(self, knowledge: Any = None, spec: Any = None) -> None:
        """Say how to read the data from now on.

        Args:
            knowledge: The user's knowledge, where the meaning of the files depends on it.
            spec: The spec of a model that is already built. Inputs are then prepared as its training data was.
        """

    def describe(self) -> Spec:
        """Read the training data, and return its description."""
        return self.spec_type()

    @abstractmethod
    def batches_from(self, path: Path) -> Iterable[Any]:
        """Read a user's input to ``predict``, and yield its batches in order."""

    def predict_dataloader(self) -> Iterator[Any]:
        """Yield this rank's batches of `predict_input`. If need be the last is empty, so that the ranks can meet."""
        if self.predict_input is None:
            raise UserError("Name what to predict on with --input or, in Python, the DataModule's `predict_input`.")
        path = Path(self.predict_input)
        require(path.exists(), f"The input {path} does not exist.")
        return self.shard.of_stream(self.batches_from(path), filler=())

    def remembered(self, key: Hashable, load: Callable[[], T]) -> T:
        """Return what ``load`` gives, calling it only once. The key must hold all that the value depends on."""
        if key not in self._remembered:
            self._remembered[key] = load()
        return self._remembered[key]

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | Path, **arguments: Any) -> Self:  # type: ignore[override]
        """Make the DataModule of a command-line run again, with ``arguments`` in place of its stored ones."""
        checkpoint = read_checkpoint(checkpoint_path)
        if (config := checkpoint[KEY].get("config")) is None:
            raise UserError(f"{checkpoint_path} is from a Python program. Make the DataModule as that did.")
        data = rebuilt(cls, config["data"], arguments, checkpoint_path)
        if state := checkpoint.get(class_name(config["data"])):
            data.load_state_dict(state)
        return data


def split_file(path: Path | None, split: Split, kind: str) -> Path:
    """Return the file that the user named for a split, or refuse with the flag that names this ``kind`` of file."""
    remedy = f"Name the {kind} with --data.{split}."
    if path is None:
        raise UserError(remedy)
    require(Path(path).is_file(), f"{path} does not exist. {remedy}")
    return Path(path)


def held_out(count: int, share: float, seed: int) -> tuple[Tensor, Tensor]:
    """Split ``count`` examples at random.

    Returns:
        The ids to train on, and at least one id to validate on. Both are sorted.
    """
    order, size = held_out_order(count, share, seed)
    return order[size:].sort().values, order[:size].sort().values


def held_out_order(count: int, share: float, seed: int) -> tuple[Tensor, int]:
    """Return the random order in which ``count`` examples are held out, and how many of them make that share."""
    require(0 < share < 1, f"val_fraction must be above 0 and below 1, not {share}.")
    require(count > 1, "One example is too few to hold some out for validation.")
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    return order, min(max(round(count * share), 1), count - 1)

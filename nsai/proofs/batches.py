"""What the steps of the proof models take and return."""

from collections.abc import Iterator, Sequence
from typing import Generic, TypedDict, TypeVar

from torch import Tensor

from nsai.proofs.models.chooser import Chosen
from nsai.proofs.trees import Proof

T = TypeVar("T")


class Batch(Generic[T]):
    """Problems or examples. It is no list, which Lightning and DDP would search for tensors, corpus and all."""

    def __init__(self, items: Sequence[T]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)


class TrainingOutput(TypedDict):
    loss: Tensor


class ProverOutput(TypedDict):
    proofs: list[Proof]


class RetrieverOutput(TypedDict):
    chosen: list[Chosen]


class ScorerOutput(TypedDict):
    scores: Tensor  # [pairs], from 0 to 1

"""The types that the training and validation steps of the proof models take and return."""

from collections.abc import Iterator, Sequence
from typing import Generic, TypedDict, TypeVar

from torch import Tensor

from nsai.proofs.models.chooser import Chosen
from nsai.proofs.trees import Proof

T = TypeVar("T")


class Batch(Generic[T]):
    """A batch of problems or of training examples.

    It is not a list, because Lightning and DDP search lists for tensors, and would walk through the whole corpus.
    """

    def __init__(self, items: Sequence[T]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)


class TrainingOutput(TypedDict):
    """A training step returns its scalar loss."""

    loss: Tensor


class ProverOutput(TypedDict):
    """The prover's validation step returns a proof for each problem."""

    proofs: list[Proof]


class RetrieverOutput(TypedDict):
    """The retriever's validation step returns the candidate leaf sets of each problem."""

    chosen: list[Chosen]


class ScorerOutput(TypedDict):
    """The validation step of the Verifier or the Navigator returns ``[pairs]`` scores from 0 to 1."""

    scores: Tensor

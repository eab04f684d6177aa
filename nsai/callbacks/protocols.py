"""What callbacks need of the modules that they watch."""

from collections.abc import Iterable
from typing import Literal, Protocol

from lightning.pytorch import Trainer
from torch import Tensor

from nsai.abduction import Batch, Examples, Reasoner
from nsai.abduction.teacher import Lesson


class Monitored(Protocol):
    monitor: str


class Abducer(Protocol):
    reasoner: Reasoner
    fixed_targets: Tensor | None

    def __call__(self, batch: Batch) -> Tensor: ...

    def teach(self, batch: Batch, log_probs: Tensor) -> Lesson: ...

    def count_unexplained(self, batch: Batch, explained: Tensor) -> None: ...


class ExampleSource(Protocol):
    def examples(self, split: Literal["train"]) -> Examples: ...

    def in_order(self, split: Literal["train"]) -> Iterable[Batch]: ...


def example_source(trainer: Trainer) -> ExampleSource:
    return trainer.datamodule  # type: ignore[attr-defined]

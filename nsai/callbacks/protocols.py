"""What callbacks need of the modules that they watch."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Protocol

from lightning.pytorch import Trainer
from torch import Tensor

from nsai.abduction import Batch, Examples, Reasoner
from nsai.abduction.teacher import PseudoLabels
from nsai.rules.cases import Cases
from nsai.rules.learning.model import RuleModel


class Monitored(Protocol):
    monitor: str
    file_arguments: Sequence[str]


class InRun(Protocol):
    run_folder: Path | None


class Abducer(Protocol):
    reasoner: Reasoner
    fixed_targets: Tensor | None

    def __call__(self, batch: Batch) -> Tensor: ...

    def teach(self, batch: Batch, log_probs: Tensor) -> PseudoLabels: ...

    def count_unexplained(self, batch: Batch, explained: Tensor) -> None: ...


class ExampleSource(Protocol):
    def examples(self, split: Literal["train"]) -> Examples: ...

    def in_order(self, split: Literal["train"]) -> Iterable[Batch]: ...


class RuleFollower(Protocol):
    model: RuleModel
    stage: Literal["pretrain", "joint"]
    pretrained: bool
    network_rate: float
    can_pretrain: bool


class CaseSource(Protocol):
    def sample(self) -> Cases: ...

    def in_order(self, split: Literal["train"]) -> Iterable[Cases]: ...


def case_source(trainer: Trainer) -> CaseSource:
    return trainer.datamodule  # type: ignore[attr-defined]


def example_source(trainer: Trainer) -> ExampleSource:
    return trainer.datamodule  # type: ignore[attr-defined]

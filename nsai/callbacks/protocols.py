"""What callbacks read of the learners and the DataModules that they watch. They write to neither."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from torch import Tensor

from nsai.abduction import Batch, Examples, Reasoner
from nsai.abduction.teacher import PseudoLabels
from nsai.rules.cases import Cases
from nsai.rules.learning.model import RuleModel
from nsai.rules.spec import RuleSpec


class InRun(Protocol):
    """Any learner."""

    run_folder: Path | None


class Abducer(Protocol):
    """The abductive learner."""

    reasoner: Reasoner

    def __call__(self, batch: Batch) -> Tensor: ...

    def teach(self, batch: Batch, log_probs: Tensor) -> PseudoLabels: ...


class RuleFollower(Protocol):
    """The rule learner."""

    model: RuleModel
    spec: RuleSpec
    can_pretrain: bool


@runtime_checkable
class ExampleSource(Protocol):
    """A DataModule that holds all of abduction's examples, so that each has a fixed id."""

    def examples(self, split: Literal["train"]) -> Examples: ...

    def in_order(self, split: Literal["train"]) -> Iterable[Batch]: ...


@runtime_checkable
class CaseSource(Protocol):
    """A DataModule that holds all of the rule learner's cases."""

    def cases(self, split: Literal["train"]) -> Cases: ...

    def in_order(self, split: Literal["train"]) -> Iterable[Cases]: ...

"""What the DataModules for proofs share."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

from torch import Tensor

from nsai.datamodules.base import Data, Split
from nsai.datamodules.batching import Batches
from nsai.errors import require
from nsai.proofs.batches import Batch
from nsai.proofs.examples import ExampleGenerator
from nsai.proofs.formats.files import read_facts, read_problems
from nsai.proofs.spec import ProofSpec
from nsai.proofs.trees import Facts, Problem


class ProofData(Data):
    """Trains on examples drawn from gold trees, and evaluates on whole problems where the examples allow it."""

    spec_type = ProofSpec

    def __init__(
        self,
        examples: ExampleGenerator,
        facts: Path | None,
        train_fraction: float,
        batch_size: int,
        eval_batch_size: int,
        encoding: str | None,
    ) -> None:
        super().__init__()
        require(0 < train_fraction <= 1, f"train_fraction must be above 0 and at most 1, not {train_fraction}.")
        require(min(batch_size, eval_batch_size) > 0, "batch_size and eval_batch_size must be at least 1.")
        self.examples, self.facts_file, self.train_fraction, self.encoding = examples, facts, train_fraction, encoding
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size

    @abstractmethod
    def problems(self, split: Split) -> Sequence[Problem]:
        """Read one split's problems, with their gold trees."""

    def use(self, knowledge: Any = None, spec: ProofSpec | None = None) -> None:
        """Refuse a built model that learned from another kind of example."""
        if spec:
            spec.require_same_layers(ProofSpec(role=self.examples.role))

    def describe(self) -> ProofSpec:
        """Read the training trees, and return their description."""
        return ProofSpec.of(self.training_problems(), self.examples)

    def facts(self) -> Facts | None:
        """Read the facts for those of the user's problems that have no sentences of their own."""
        path = self.facts_file
        return self.remembered(path, lambda: read_facts(Path(path), self.encoding)) if path else None

    def training_problems(self) -> list[Problem]:
        """Return the fraction to train on. A smaller one is a part of each larger one, for every model and seed."""
        problems = list(self.problems("train"))
        Random(0).shuffle(problems)
        return problems[: math.ceil(self.train_fraction * len(problems))]

    def train_dataloader(self) -> Batches[Batch[Any]]:
        """Return this rank's training batches. The examples are new in each epoch, and the batches as many."""
        problems = self.training_problems()
        count = sum(1 for _ in self.examples.draw(problems, Random(0)))
        require(count > 0, "The training trees give no examples.")

        def draw(batches: int, seed: list[int]) -> list[list[Any]]:
            rng = Random(" ".join(map(str, seed)))
            drawn = list(self.examples.draw(problems, rng))
            rng.shuffle(drawn)
            drawn *= math.ceil(batches / len(drawn))  # examples repeat only where a batch would be empty
            return [drawn[first::batches] for first in range(batches)]

        return self.training_batches(math.ceil(count / self.batch_size), draw, lambda own: map(Batch, own))

    def val_dataloader(self) -> Batches[Batch[Any]]:
        """Return this rank's validation batches."""
        return self._in_order("val")

    def test_dataloader(self) -> Batches[Batch[Any]]:
        """Return this rank's test batches."""
        return self._in_order("test")

    def batches_from(self, path: Path) -> Iterator[Batch[Problem]]:
        """Read a file of problems or of hypotheses."""
        problems = read_problems(path, self.facts, self.encoding)
        while batch := list(itertools.islice(problems, self.eval_batch_size)):
            yield Batch(batch)

    def _in_order(self, split: Split) -> Batches[Batch[Any]]:
        items = self.examples.for_evaluation(self.problems(split))

        def batch(ids: Tensor) -> Batch[Any]:
            return Batch([items[index] for index in ids.tolist()])

        return self.ordered(len(items), self.eval_batch_size, lambda ids: map(batch, ids))

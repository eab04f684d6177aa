"""What the DataModules for proofs share."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

from nsai.datamodules.base import Data, Split
from nsai.datamodules.batching import Batches
from nsai.errors import require
from nsai.proofs.batches import Batch
from nsai.proofs.examples import ExampleGenerator
from nsai.proofs.formats.files import read_facts, read_problems
from nsai.proofs.trees import Facts, Problem


class ProofData(Data):
    """Trains on examples drawn from gold trees, and evaluates on whole problems where the examples allow it."""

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
    def problems(self, split: Split) -> Sequence[Problem]: ...

    def facts(self) -> Facts | None:
        """For the user's problems that have no sentences of their own."""
        path = self.facts_file
        return self.remembered(path, lambda: read_facts(Path(path), self.encoding)) if path else None

    def training_problems(self) -> list[Problem]:
        """A smaller fraction is a part of each larger one, and the same for every model and seed."""
        problems = list(self.problems("train"))
        Random(0).shuffle(problems)
        return problems[: math.ceil(self.train_fraction * len(problems))]

    def train_dataloader(self) -> Batches[Batch[Any]]:
        """New examples for each epoch, in as many batches each time."""
        problems, (rank, ranks) = self.training_problems(), self.shard
        count = sum(1 for _ in self.examples.draw(problems, Random(0)))
        require(count > 0, "The training trees give no examples.")
        steps = math.ceil(count / (self.batch_size * ranks))

        def epoch() -> Iterator[Batch[Any]]:
            rng, batches = Random(f"{self.order_seed} {self.epoch}"), steps * ranks
            drawn = list(self.examples.draw(problems, rng))
            rng.shuffle(drawn)
            drawn *= math.ceil(batches / len(drawn))  # repeats only where a batch would be empty
            return (Batch(drawn[batch::batches]) for batch in range(rank, batches, ranks))

        return Batches(epoch, steps)

    def val_dataloader(self) -> Batches[Batch[Any]]:
        return self._in_order("val")

    def test_dataloader(self) -> Batches[Batch[Any]]:
        return self._in_order("test")

    def batches_from(self, path: Path) -> Iterator[Batch[Problem]]:
        problems = read_problems(path, self.facts, self.encoding)
        while batch := list(itertools.islice(problems, self.eval_batch_size)):
            yield Batch(batch)

    def _in_order(self, split: Split) -> Batches[Batch[Any]]:
        items = self.examples.for_evaluation(self.problems(split))
        return self.ordered(lambda ids: Batch([items[n] for n in ids.tolist()]), len(items), self.eval_batch_size)

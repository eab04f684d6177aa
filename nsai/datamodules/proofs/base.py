"""What the DataModules for proofs share."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any, Literal

from nsai.datamodules.base import Data
from nsai.datamodules.batching import Batches, InOrder
from nsai.errors import require
from nsai.proofs.batches import Batch
from nsai.proofs.examples import Examples
from nsai.proofs.files import read_facts, read_problems
from nsai.proofs.trees import Facts, Problem

Split = Literal["train", "val", "test"]


class ProofData(Data):
    """Trains on examples drawn from gold trees, and evaluates on whole problems where the examples allow it."""

    def __init__(
        self,
        examples: Examples,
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
        return read_facts(Path(self.facts_file), self.encoding) if self.facts_file else None

    def training_problems(self) -> list[Problem]:
        """A smaller fraction is a part of each larger one, and the same for every model and seed."""
        problems = list(self.problems("train"))
        Random(0).shuffle(problems)
        return problems[: math.ceil(self.train_fraction * len(problems))]

    def train_dataloader(self) -> "_Epochs":
        return _Epochs(self)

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
        sampler = InOrder(len(items), self.eval_batch_size, self.shard)
        return Batches(lambda ids: Batch([items[n] for n in ids.tolist()]), sampler)


class _Epochs:
    """New examples for each epoch, in as many batches each time."""

    def __init__(self, data: ProofData) -> None:
        self._data, self._problems = data, data.training_problems()
        count = sum(1 for _ in data.examples.draw(self._problems, Random(0)))
        require(count > 0, "The training trees give no examples.")
        self._steps = math.ceil(count / (data.batch_size * data.shard.ranks))

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Batch[Any]]:
        data, (rank, ranks) = self._data, self._data.shard
        rng = Random(f"{data.order_seed} {data.epoch}")
        drawn, count = list(data.examples.draw(self._problems, rng)), self._steps * ranks
        rng.shuffle(drawn)
        drawn *= math.ceil(count / len(drawn))  # repeats only where a batch would be empty
        for batch in range(rank, count, ranks):
            yield Batch(drawn[batch::count])

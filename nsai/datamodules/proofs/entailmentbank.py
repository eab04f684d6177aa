"""The EntailmentBank benchmark."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from nsai.datamodules.base import Split
from nsai.datamodules.proofs.base import ProofData
from nsai.errors import require
from nsai.proofs.examples import EntailerExamples, ExampleGenerator
from nsai.proofs.formats.entailmentbank import Bank
from nsai.proofs.trees import Facts, Problem, leaves_of


class EntailmentBank(ProofData):
    """Expert-written entailment trees for science questions (Dalvi et al., 2021).

    Args:
        task: 1 gives just a proof's leaves, 2 pads them to 25 sentences, and 3 gives 25 retrieved sentences, which
            may lack a leaf. Task 3 trains on task 2.
        corpus: In task 3, whether the facts are the whole corpus in place of those 25.
        examples: Which model to draw training examples for, and how.
        facts: For ``predict``, a text file with one fact per line.
        train_fraction: The share of the training trees to use.
        batch_size: Training examples per step, on each device.
        eval_batch_size: The proofs that are searched for together.
        encoding: That of ``predict``'s files, if they are not in UTF-8.
        root: The folder that holds ``entailmentbank/``. By default, ``NSAI_DATA``.
    """

    def __init__(
        self,
        task: Literal[1, 2, 3] = 1,
        corpus: bool = False,
        examples: ExampleGenerator = EntailerExamples(),
        facts: Path | None = None,
        train_fraction: float = 1.0,
        batch_size: int = 32,
        eval_batch_size: int = 64,
        encoding: str | None = None,
        root: Path | None = None,
    ) -> None:
        super().__init__(examples, facts, train_fraction, batch_size, eval_batch_size, encoding)
        require(task == 3 or not corpus, f"The corpus is for task 3, not task {task}.")
        self.task, self.corpus, self.root = task, corpus, root

    @functools.cached_property
    def bank(self) -> Bank:
        """The files of the data set."""
        return Bank(self.root)

    def problems(self, split: Split) -> Sequence[Problem]:
        """Read one of the published splits of the task."""
        if split == "train":
            return self.bank.problems(1 if self.task == 1 else 2, "train")
        return self.bank.problems(
            self.task, "dev" if split == "val" else split, self.bank.corpus if self.corpus else None
        )

    def training_problems(self) -> list[Problem]:
        """The corpus lacks one leaf in twenty. For training alone, those are added to it."""
        problems = super().training_problems()
        if not self.corpus:
            return problems
        facts = Facts.numbered([*self.bank.corpus.texts, *(leaf for one in problems for leaf in leaves_of(one.steps))])
        return [dataclasses.replace(problem, facts=facts) for problem in problems]

"""The user's own trees."""

from collections.abc import Sequence
from pathlib import Path

from nsai.datamodules.base import Split, held_out
from nsai.datamodules.proofs.base import ProofData
from nsai.errors import UserError
from nsai.proofs.examples import EntailerExamples, ExampleGenerator
from nsai.proofs.formats.files import read_problems
from nsai.proofs.trees import Problem


class ProofFiles(ProofData):
    """Your own trees, as JSON Lines of ``hypothesis``, ``sentences`` and ``steps``.

    Args:
        train: The trees to learn from.
        val: The trees that choose ``best.ckpt``. By default, a share of ``train``.
        test: The trees for ``nsai test``.
        facts: A text file with one fact per line, for the problems that have no sentences of their own.
        val_fraction: That share. It is the same for every model and seed.
        examples: Which model to draw training examples for, and how.
        train_fraction: The share of the training trees to use.
        batch_size: Training examples per step, on each device.
        eval_batch_size: The proofs that are searched for together.
        encoding: That of any file which is not in UTF-8 and has no byte-order mark.
    """

    def __init__(
        self,
        train: Path | None = None,
        val: Path | None = None,
        test: Path | None = None,
        facts: Path | None = None,
        val_fraction: float = 0.15,
        examples: ExampleGenerator = EntailerExamples(),
        train_fraction: float = 1.0,
        batch_size: int = 16,
        eval_batch_size: int = 64,
        encoding: str | None = None,
    ) -> None:
        super().__init__(examples, facts, train_fraction, batch_size, eval_batch_size, encoding)
        self.files, self.val_fraction = {"train": train, "val": val, "test": test}, val_fraction

    def problems(self, split: Split) -> Sequence[Problem]:
        """Read a split's file, or hold a part of the training hypotheses out."""
        if split == "test" or self.files["val"]:
            return self._read(split)
        problems = self.remembered("train", lambda: self._read("train"))
        # Two proofs of one hypothesis stay on the same side, even if its case, spacing or full stop differs.
        keys = [" ".join(problem.hypothesis.casefold().split()).rstrip(" .") for problem in problems]
        hypotheses = list(dict.fromkeys(keys))
        wanted = {hypotheses[n] for n in held_out(len(hypotheses), self.val_fraction, seed=0)[split == "val"].tolist()}
        return [problem for problem, key in zip(problems, keys, strict=True) if key in wanted]

    def _read(self, split: Split) -> list[Problem]:
        if (path := self.files[split]) is None:
            raise UserError(f"Name a file of trees with --data.{split}.")
        return list(read_problems(Path(path), self.facts, self.encoding, proved=True))

"""The user's own tables."""

from pathlib import Path
from typing import Any

from nsai.datamodules.base import Split, split_file
from nsai.datamodules.rules.base import RuleData
from nsai.datamodules.rules.holding_out import held_out_rows, input_keys
from nsai.datamodules.splits import report_overlap
from nsai.io.columns import Table
from nsai.rules import RuleBase
from nsai.rules.spec import RuleSpec


class RuleTables(RuleData):
    """Cases in CSV, TSV, Excel or Parquet files, one per row.

    Args:
        train: The cases to train on. A row with its label cells empty is unlabelled.
        val: By default, a share of the labelled rows of ``train`` is held out.
        test: Needed only by ``nsai test``.
        val_fraction: That share. With 0, or under 10 labelled rows, there is no validation.
        seed: Draws it.
    """

    def __init__(
        self,
        train: Path | None = None,
        val: Path | None = None,
        test: Path | None = None,
        val_fraction: float = 0.2,
        seed: int = 0,
        **columns: Any,
    ) -> None:
        super().__init__(**columns)
        self.files, self.val_fraction, self.seed = {"train": train, "val": val, "test": test}, val_fraction, seed

    def describe(self) -> RuleSpec:
        """Read the training cases, compare them with any validation table, and return their description."""
        spec = super().describe()
        if self.files["val"] and spec.has_inputs:
            report_overlap(*(input_keys(self.load(split, self.rules), self.inputs) for split in ("train", "val")))
        return spec

    def load(self, split: Split, rules: RuleBase) -> Table:
        """Read a split's table, or hold a part of the training table's labelled rows out."""
        if split == "test" or (split == "val" and self.files["val"]):
            return self._read(split, rules)
        table = self.remembered(("table", rules), lambda: self._read("train", rules))
        if self.files["val"]:
            return table
        train, val = self.remembered(
            ("held out", rules), lambda: held_out_rows(table, rules, self.inputs, self.val_fraction, self.seed)
        )
        return val if split == "val" else train

    def _read(self, split: Split, rules: RuleBase) -> Table:
        path = split_file(self.files[split], split, "table")
        return self.typed(self.open(path, rules).whole(), rules, is_training=split == "train")

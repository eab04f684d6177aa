"""Four public data sets with rules. None has a published hash, so none is downloaded."""

from collections.abc import Callable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nsai.datamodules.base import Split, held_out
from nsai.datamodules.rules.base import RuleData
from nsai.errors import UserError, require
from nsai.io.columns import Column, Table
from nsai.io.datasets import Source
from nsai.io.tables import TableFile, TableFormat
from nsai.rules import RuleBase, load_rules
from nsai.rules.language.files import shipped_rules

Rows = TypeVar("Rows", bound=Sized)

_UCI = "https://archive.ics.uci.edu/dataset"
_TREC = "https://github.com/awasthiabhijeet/Learning-From-Rules/tree/master/data/TREC"
POSITIONS = tuple(f"{position:+d}" for position in range(-30, 31) if position)


class _SplitTable(RuleData):
    """One table, split at random.

    Args:
        root: The folder of data sets. By default ``NSAI_DATA``.
        labels: How many rows outside the test split keep their labels, validation's included. By default all.
        seed: Draws the split and the labelled rows.
    """

    source: Source
    header: list[str] | None = None
    rows: int
    test_rows: int
    rule_file: str
    label_columns: list[str]
    fewest_to_validate = 10
    val_fraction = 0.2

    def __init__(self, root: Path | None = None, labels: int | None = None, seed: int = 0, **columns: Any) -> None:
        super().__init__(**columns)
        most = self.rows - self.test_rows
        require(labels is None or 0 < labels <= most, f"labels must be from 1 to {most}, not {labels}.")
        self.root, self.labels, self.seed = root and Path(root), labels or most, seed

    def default_rules(self) -> RuleBase:
        """Return the shipped rule file of this benchmark."""
        return load_rules(shipped_rules()[self.rule_file])

    def tidied(self, table: Table) -> Table:
        """Return the table with the columns that the rules expect."""
        return table

    def load(self, split: Split, rules: RuleBase) -> Table:
        """Read the table, and return one part of its random split."""
        path = self.source.locate(self.root)
        table = self.remembered(path, lambda: _checked(self.source, path, self.rows, lambda: self._whole(path)))
        order = np.random.default_rng(self.seed).permutation(self.rows)
        test, labelled, unlabelled = np.split(order, [self.test_rows, self.test_rows + self.labels])
        val = labelled[:0]
        if self.labels >= self.fewest_to_validate:
            labelled, val = (labelled[ids.numpy()] for ids in held_out(self.labels, self.val_fraction, self.seed))
        is_hidden = np.isin(np.arange(self.rows), unlabelled)
        labels = {name: Column.of(np.where(is_hidden, "", table.text(name))) for name in self.label_columns}
        table = self.remembered((path, rules), lambda: self.typed(table, rules)).with_columns(labels)
        return table.take({"train": np.concatenate([labelled, unlabelled]), "val": val, "test": test}[split])

    def _whole(self, path: Path) -> Table:
        table = self.tidied(TableFile(path, bool, TableFormat(columns=self.header)).whole())
        return table.take(np.all([np.array(table.text(name)) != "" for name in self.label_columns], axis=0))


class Triage(_SplitTable):
    """Acute Inflammations (Czerniak and Zarzycki, 2003): 120 made-up patients, two diseases that can both hold."""

    source = Source("acute_inflammations", ["diagnosis.data"], f"{_UCI}/184")
    label_columns = ["bladder_inflammation", "nephritis"]
    header = ["temperature", "nausea", "lumbar_pain", "urine_pushing", "micturition_pains", "burning", *label_columns]
    rows, test_rows, rule_file = 120, 40, "triage"


class Maintenance(_SplitTable):
    """AI4I 2020 (Matzka): 10,000 synthetic readings of a milling machine, with its failure modes."""

    source = Source("ai4i2020", ["ai4i2020.csv"], f"{_UCI}/601")
    label_columns = ["machine failure", "twf", "hdf", "pwf", "osf"]
    rows, test_rows, rule_file = 10_000, 2_000, "maintenance"


class Splice(_SplitTable):
    """Primate splice junctions (Towell, Noordewier and Shavlik, 1992): 3,190 windows of 60 bases, 1,000 for testing.

    Under 500 labels, all of them train and none validate.
    """

    source = Source("splice_junction", ["splice.data"], f"{_UCI}/69")
    label_columns = ["class"]
    header = ["class", "id", "sequence"]
    rows, test_rows, rule_file = 3_190, 1_000, "splice"
    fewest_to_validate, val_fraction = 500, 0.05

    def __init__(self, features: Sequence[str] = POSITIONS, **split: Any) -> None:
        super().__init__(features=features, **split)

    def tidied(self, table: Table) -> Table:
        """Add a column for each position of the sequence, named as the rules name it."""
        sequences = table.text("sequence")
        if any(len(sequence) != len(POSITIONS) for sequence in sequences):
            raise UserError(f"every sequence must have {len(POSITIONS)} bases")
        return table.with_columns(dict(zip(POSITIONS, map(Column.of, zip(*sequences, strict=True)), strict=True)))

    def read(self, path: Path, rules: RuleBase, chunk_rows: int = 512) -> Iterator[Table]:
        """A table to predict on may have one ``sequence`` column in place of sixty."""
        file = TableFile(path, {"sequence", "id", *POSITIONS}.__contains__, self.table)
        if "sequence" not in file.header:
            return super().read(path, rules, chunk_rows)
        return (self.typed(self.tidied(chunk), rules) for chunk in file.chunks(chunk_rows))


class Trec(RuleData):
    """TREC questions (Li and Roth, 2002) with the 68 rules of Awasthi et al. (ICLR 2020).

    The only training labels are the 68 questions that the rules were written from. ``train.txt`` is unlabelled
    text, and ``valid.txt`` picks the checkpoint and the thresholds.

    Args:
        root: The folder of data sets. By default ``NSAI_DATA``.
    """

    CLASSES = {
        "DESCRIPTION": "DESC",
        "ENTITY": "ENTY",
        "HUMAN": "HUM",
        "ABBREVIATION": "ABBR",
        "LOCATION": "LOC",
        "NUMERIC": "NUM",
    }
    LINES = {"rule.txt": 68, "train.txt": 4_965, "valid.txt": 500, "test.txt": 500}

    def __init__(self, root: Path | None = None, text: str = "question", **columns: Any) -> None:
        super().__init__(text=text, **columns)
        self.root = root and Path(root)

    def default_rules(self) -> RuleBase:
        """Make a fact and a rule from each published pattern."""
        labels, patterns, _ = zip(*self._rows("rule.txt"), strict=True)
        names = [f"{number}_{label}" for number, label in enumerate(labels, start=1)]
        facts = [{"id": f"pattern{n}", "when": f'matches(question, "(?i){p}")'} for n, p in enumerate(patterns, 1)]
        rules = [
            {"id": name, "premises": [fact["id"]], "conclusion": label}
            for name, fact, label in zip(names, facts, labels, strict=True)
        ]
        classes = list(self.CLASSES.values())
        return load_rules(
            {"facts": [*facts, *classes], "rules": rules, "exclusive": [{"id": "class", "facts": classes}]}
        )

    def load(self, split: Split, rules: RuleBase) -> Table:
        """Read one of the published splits."""
        if split == "train":
            rows = [(label, question) for label, _, question in self._rows("rule.txt")]
            rows += [("", question) for _, question in self._rows("train.txt")]
        else:
            rows = [(label, question) for label, question in self._rows("valid.txt" if split == "val" else "test.txt")]
        labels, questions = zip(*rows, strict=True)
        return Table.of({"class": labels, "question": questions}, "trec_rules")

    def _rows(self, name: str) -> list[tuple[str, ...]]:
        """Return each line's class, its pattern if it is a rule, and its question."""
        source = Source("trec_rules", [name], _TREC)
        path = source.locate(self.root)

        def parsed() -> list[tuple[str, ...]]:
            lines = [line for line in path.read_text(encoding="latin-1").split("\n") if line.strip()]
            if name == "rule.txt":
                fields = (line.split("\t") for line in lines)
                return [(self.CLASSES[label], pattern, question) for label, pattern, question in fields]
            pairs = (line.split(":", 1) for line in lines)  # the test file has a finer class before each question
            return [(label, text.split(" ", 1)[1] if name == "test.txt" else text) for label, text in pairs]

        return _checked(source, path, self.LINES[name], parsed)


def _checked(source: Source, path: Path, rows: int, read: Callable[[], Rows]) -> Rows:
    try:
        found = read()
    except (UserError, LookupError, ValueError) as error:
        raise source.damaged(path, f"its layout differs ({str(error).rstrip('.')})") from None
    if len(found) != rows:
        raise source.damaged(path, f"it has {len(found)} whole rows, not {rows}")
    return found

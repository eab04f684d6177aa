"""CLUTRR (Sinha et al., 2019), from the edges of each story. The data is licensed CC BY-NC 4.0."""

import ast
import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nsai.datamodules.base import Split, held_out
from nsai.datamodules.logic.base import ProgramData
from nsai.errors import require
from nsai.io.archives import DAMAGE, members
from nsai.io.datasets import Source
from nsai.logic.learning import Example
from nsai.logic.syntax import Place
from nsai.logic.terms import Struct

_SOURCE = Source("clutrr", ["data_089907f8.zip", "data_089907f8"], "https://github.com/facebookresearch/clutrr")
_STORIES = {"train": 10_094, "test": 1_146}
_QUERY = "relation"


class Kinship(ProgramData):
    """Chains of family relations, of 2 or 3 links in training and 2 to 10 in testing. How are the two ends related?

    An example has the facts ``link(0,father)``, ``link(1,sister)`` and so on, and ``links(2)``.

    Args:
        root: The folder that holds ``clutrr/``. By default ``NSAI_DATA``.
        val_fraction: The share of the training stories that is held out for validation.
        seed: Draws it.
    """

    def __init__(self, root: Path | None = None, val_fraction: float = 0.1, seed: int = 0, **batching: Any) -> None:
        super().__init__(**batching)
        self.root, self.val_fraction, self.seed = Path(root) if root else None, val_fraction, seed

    def own_program(self) -> str:
        """Return the program whose rules of composition are learned."""
        return "kinship.pl"

    def load(self, split: Split) -> Sequence[Example]:
        """Return the published test stories, or a part of the training ones."""
        if split == "test":
            return self._read("test")
        stories = self.remembered("stories", lambda: self._read("train"))
        return [stories[index] for index in held_out(len(stories), self.val_fraction, self.seed)[split == "val"]]

    def _read(self, part: str) -> list[Example]:
        path, query = _SOURCE.locate(self.root), self.program.query
        require(
            isinstance(query, Struct) and query.predicate == (_QUERY, 1),
            f"{self.program.file} needs the one query `query({_QUERY}(R)).`",
        )
        try:
            tables = [contents for name, contents in sorted(members(path)) if name.endswith(f"_{part}.csv")]
            rows = [row for table in tables for row in csv.DictReader(io.StringIO(table.decode(), newline=""))]
            examples = [_example(row, query) for row in rows]  # type: ignore[arg-type]
        except (*DAMAGE, ValueError, SyntaxError, KeyError, csv.Error) as error:
            raise _SOURCE.damaged(path, f"it cannot be read ({error})") from None
        if len(examples) != _STORIES[part]:
            raise _SOURCE.damaged(path, f"it has {len(examples):,} {part} stories, not {_STORIES[part]:,}")
        return examples


def _example(row: dict[str, str], query: Struct) -> Example:
    relations = ast.literal_eval(row["edge_types"])  # in the order of the chain
    facts = [Struct("link", (position, Struct(relation))) for position, relation in enumerate(relations)]
    facts.append(Struct("links", (len(relations),)))
    result = Struct(_QUERY, (Struct(row["target"]),))
    return Example(row["id"], query, result, facts=frozenset(facts), place=Place(f"the story {row['id']}"))

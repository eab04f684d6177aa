"""A reader for EntailmentBank, version 3, by Dalvi, Jansen, Tafjord, Xie, Smith, Pipatanangkura and Clark (2021)."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from nsai.io.archives import DAMAGE, members
from nsai.io.datasets import Source
from nsai.proofs.scoring.official import HYPOTHESIS
from nsai.proofs.trees import Facts, Problem, Reference, Step, needed_steps

Task = Literal[1, 2, 3]
Split = Literal["train", "dev", "test"]

_NAME = "entailment_trees_emnlp2021_data_v3"
_SOURCE = Source(
    "entailmentbank", [f"{_NAME}.zip", f"{_NAME}.tar.xz", _NAME], "https://allenai.org/data/entailmentbank"
)
_CORPUS = "supporting_data/worldtree_corpus_sentences_extended.json"
_PLACEHOLDER = "ET_addon:0"


class Bank:
    """Reads EntailmentBank's problems and corpus from the copy in ``root/entailmentbank``.

    Args:
        root: The folder of data sets. By default it is ``NSAI_DATA``.
    """

    def __init__(self, root: Path | None = None) -> None:
        self._path = _SOURCE.locate(root)
        try:
            self._files = {name.removeprefix(f"{_NAME}/"): contents for name, contents in members(self._path)}
        except DAMAGE as error:
            raise _SOURCE.damaged(self._path, f"it cannot be unpacked ({error})") from None

    @functools.cached_property
    def corpus(self) -> Facts:
        """The WorldTree facts, spelled as the gold leaves are: in lower case, with `` / `` for ``;``."""
        (entries,) = self._objects(_CORPUS, lines=False)
        del entries[_PLACEHOLDER]
        return Facts({name: " ".join(text.lower().replace(";", " / ").split()) for name, text in entries.items()})

    def problems(self, task: Task, split: Split, facts: Facts | None = None) -> list[Problem]:
        """Return a problem for each row of a split, with its gold proof.

        Task 3's gold proofs are those of task 1. They are matched by row, because some ids occur twice.

        Args:
            task: 1 gives only the gold leaves, 2 adds distractors, and 3 gives 25 retrieved sentences.
            split: The split to read.
            facts: In task 3, what to prove from in place of each row's 25 sentences.
        """
        rows = self._objects(f"dataset/task_{task}/{split}.jsonl")
        gold_rows = self._objects(f"dataset/task_1/{split}.jsonl") if task == 3 else rows
        problems = []
        for row, gold in zip(rows, gold_rows, strict=True):
            sentences = gold["meta"]["triples"]
            conclusions = gold["meta"]["intermediate_conclusions"]
            reference = Reference(gold["hypothesis"], gold["proof"], sentences, conclusions, by_text=task == 3)
            given = facts or Facts(row["meta"]["triples"])
            problems.append(Problem(row["id"], gold["hypothesis"], given, _steps(reference), reference))
        return problems

    def _objects(self, name: str, lines: bool = True) -> list[Any]:
        """Parse a file of the archive, as JSON Lines or as one JSON value."""
        try:
            contents = self._files[name]
            return [json.loads(line) for line in contents.splitlines()] if lines else [json.loads(contents)]
        except (KeyError, ValueError):
            raise _SOURCE.damaged(self._path, f"{name} is missing or cut short") from None


def _steps(reference: Reference) -> tuple[Step, ...]:
    """Parse a gold proof. Repeated premises, and steps that the hypothesis does not rest on, are dropped."""
    texts: Mapping[str, str] = {**reference.sentences, **reference.intermediates, HYPOTHESIS: reference.hypothesis}
    steps = []
    for piece in filter(str.strip, reference.proof.split(";")):
        premises, conclusion = piece.partition(":")[0].split(" -> ")
        distinct = dict.fromkeys(texts[name.strip()] for name in premises.split("&"))
        steps.append(Step(tuple(distinct), texts[conclusion.strip()]))
    return tuple(steps[n] for n in needed_steps(steps))

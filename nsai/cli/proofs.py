"""``nsai proofs``: working with predicted proofs, without a model."""

import argparse
import json
import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from nsai.errors import UserError, require
from nsai.io.text import read_json_lines, read_lines
from nsai.proofs.formats.entailmentbank import Bank
from nsai.proofs.formats.records import drawn_prediction
from nsai.proofs.scoring.judges import NamedJudge
from nsai.proofs.scoring.official import PREFIX, SCORES, PredictedProof, one_step, score_trees
from nsai.proofs.trees import Problem


def run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("nsai proofs", description="Work with predicted proofs, without a model.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    score = commands.add_parser("score", help=_score.__doc__, description=_score.__doc__)
    score.add_argument("file", type=Path, help="in the official format, or the JSON Lines of `nsai test`")
    score.add_argument("--task", type=int, choices=[1, 2, 3], required=True)
    score.add_argument("--split", choices=["train", "dev", "test"], required=True)
    score.add_argument("--judge", required=True, help="proxy, bleurt, or a cross-encoder's name or folder")
    score.set_defaults(action=_score)
    tree = commands.add_parser("tree", help=_tree.__doc__, description=_tree.__doc__)
    tree.add_argument("predictions", type=Path, help="from `nsai predict`")
    tree.set_defaults(action=_tree)
    options = parser.parse_args(arguments)
    options.action(options)


def _score(options: argparse.Namespace) -> None:
    """Score predictions for a split of EntailmentBank, as its official scorer does."""
    bank, path = Bank(), options.file
    problems = bank.problems(options.task, options.split)
    lines = "".join(read_lines(path)).strip().split("\n")
    require(
        len(lines) == len(problems),
        f"{path} has {len(lines)} lines, and the {options.split} split has {len(problems)} rows. "
        "It needs a line for each, in order.",
    )
    predictions = _from_json(path, problems, bank) if lines[0].startswith("{") else _official(path, lines, problems)
    named = [name in one.sentences for one in predictions for name in re.findall(r"\bsent\d+", one.proof)]
    require(
        2 * sum(named) >= len(named),
        f"Most of the sentences that {path} names are not in task {options.task}. Check --task. "
        "For a system with its own retrieval, give the JSON Lines file, which says what each id stands for.",
    )
    judge, references = NamedJudge(options.judge), [problem.reference for problem in problems if problem.reference]
    rows = [score.values() for score in score_trees(predictions, references, judge)]
    means = dict(zip(SCORES, map(statistics.fmean, zip(*rows, strict=True)), strict=True))
    print(json.dumps(means | {"judge": judge.name}))
    floors = score_trees([one_step(problem) for problem in problems], references, judge)
    floor = statistics.fmean(score.values()[-1] for score in floors)
    print(f"One step from all sentences scores {floor:.1%} overall, by the {judge.name} judge.", file=sys.stderr)


def _official(path: Path, lines: Sequence[str], problems: Sequence[Problem]) -> list[PredictedProof]:
    for number, line in enumerate(lines, start=1):
        require(line.lstrip().startswith(PREFIX.strip()), f"{path}, line {number}: expected `{PREFIX}` and a proof.")
    return [PredictedProof(line, problem.facts.by_id) for line, problem in zip(lines, problems, strict=True)]


def _from_json(path: Path, problems: Sequence[Problem], bank: Bank) -> list[PredictedProof]:
    predictions = []
    for (number, record), problem in zip(read_json_lines(path), problems, strict=False):
        place, leaves = f"{path}, line {number}", record.get("leaves", {})
        require(
            isinstance(record.get("proof"), str) and isinstance(leaves, dict),
            f"{place}: expected `proof` and `leaves`, as `nsai test` writes them.",
        )
        require(
            record.get("id", problem.id) == problem.id,
            f"{place} is for {record.get('id')!r}, and that row is {problem.id!r}. Check --split and the order.",
        )
        by_text = bool(problem.reference and problem.reference.by_text)
        made_from = record.get("facts", problem.facts.checksum)
        require(
            made_from == problem.facts.checksum or (by_text and made_from == bank.corpus.checksum),
            f"{place} was predicted from other sentences than this task's. Check --task.",
        )
        sentences = dict(problem.facts.by_id)
        for name, fact in leaves.items():
            text = problem.facts.by_id.get(str(fact)) or bank.corpus.by_id.get(str(fact))
            if text is None or (name != fact and not by_text):
                raise UserError(f"{place}: {fact!r} is not a sentence of this task. Check --task.")
            sentences[name] = text
        predictions.append(PredictedProof(record["proof"], sentences))
    require(len(predictions) == len(problems), f"{path} has blank lines in place of predictions.")
    return predictions


def _tree(options: argparse.Namespace) -> None:
    """Draw each proof of a file of predictions."""
    for number, record in read_json_lines(options.predictions):
        try:
            print(drawn_prediction(record), end="\n\n")
        except (LookupError, TypeError, ValueError):
            raise UserError(
                f"{options.predictions}, line {number}: this draws only what `nsai predict` writes."
            ) from None

"""The ``nsai proofs`` commands, which score and draw predicted proofs without loading a model."""

import argparse
import json
import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nsai.cli.streams import CommandParser
from nsai.errors import UserError, require
from nsai.io.text import ENCODING_HELP, assume_encoding, read_json_lines, read_lines
from nsai.proofs.formats.entailmentbank import Bank
from nsai.proofs.formats.records import drawn_prediction
from nsai.proofs.scoring.judges import NamedJudge
from nsai.proofs.scoring.official import PREFIX, SCORES, PredictedProof, TreeScore, one_step, score_trees
from nsai.proofs.trees import Problem


def run(arguments: Sequence[str]) -> None:
    """Run the subcommand that the arguments after ``nsai proofs`` name."""
    parser = CommandParser("nsai proofs", description="Work with predicted proofs, without a model.")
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
    for command in (score, tree):
        command.add_argument("--encoding", help=ENCODING_HELP)
    options = parser.parse_args(arguments)
    assume_encoding(options.encoding)
    options.action(options)


def _score(options: argparse.Namespace) -> None:
    """Score predictions for a split of EntailmentBank, as its official scorer does."""
    bank = Bank()
    problems = bank.problems(options.task, options.split)
    predictions = _read_predictions(options, problems, bank)
    references = [problem.reference for problem in problems if problem.reference]
    judge = NamedJudge(options.judge)
    means = _mean_scores(score_trees(predictions, references, judge))
    print(json.dumps(means | {"judge": judge.name, "trees": len(references)}))
    baseline = _mean_scores(score_trees([one_step(problem) for problem in problems], references, judge))
    floor = baseline["overall_all_correct"]
    rests_on = f"by the {judge.name} judge ({len(references)} trees)"
    print(f"One step from all sentences scores {floor:.1%} overall, {rests_on}.", file=sys.stderr)


def _mean_scores(scores: Sequence[TreeScore]) -> dict[str, float]:
    columns = zip(*(score.values() for score in scores), strict=True)
    return {name: statistics.fmean(column) for name, column in zip(SCORES, columns, strict=True)}


def _read_predictions(options: argparse.Namespace, problems: Sequence[Problem], bank: Bank) -> list[PredictedProof]:
    """Read the file in either format, and refuse one that seems to be for another task or split."""
    path = options.file
    lines = "".join(read_lines(path)).strip().split("\n")
    require(
        len(lines) == len(problems),
        f"{path} has {len(lines)} lines, and the {options.split} split has {len(problems)} rows. "
        "It needs a line for each, in order.",
    )
    if lines[0].startswith("{"):
        predictions = _from_json_lines(path, problems, bank)
    else:
        predictions = _from_official_format(path, lines, problems)
    is_known = [name in sentences for proof, sentences in predictions for name in re.findall(r"\bsent\d+", proof)]
    require(
        2 * sum(is_known) >= len(is_known),
        f"Most of the sentences that {path} names are not in task {options.task}. Check --task. "
        "For a system with its own retrieval, give the JSON Lines file, which says what each id stands for.",
    )
    return predictions


def _from_official_format(path: Path, lines: Sequence[str], problems: Sequence[Problem]) -> list[PredictedProof]:
    for number, line in enumerate(lines, start=1):
        require(line.lstrip().startswith(PREFIX.strip()), f"{path}, line {number}: expected `{PREFIX}` and a proof.")
    return [PredictedProof(line, problem.facts.by_id) for line, problem in zip(lines, problems, strict=True)]


def _from_json_lines(path: Path, problems: Sequence[Problem], bank: Bank) -> list[PredictedProof]:
    predictions = [
        _from_record(record, problem, bank, place=f"{path}, line {number}")
        for (number, record), problem in zip(read_json_lines(path), problems, strict=False)
    ]
    require(len(predictions) == len(problems), f"{path} has blank lines in place of predictions.")
    return predictions


def _from_record(record: dict[str, Any], problem: Problem, bank: Bank, place: str) -> PredictedProof:
    """Read what `scoring_record` builds, and look up the text of each leaf. Errors start with ``place``."""
    leaves = record.get("leaves", {})
    require(
        isinstance(record.get("proof"), str) and isinstance(leaves, dict),
        f"{place}: expected `proof` and `leaves`, as `nsai test` writes them.",
    )
    require(
        record.get("id", problem.id) == problem.id,
        f"{place} is for {record.get('id')!r}, and that row is {problem.id!r}. Check --split and the order.",
    )
    # Only task 3 compares leaves by their text, so only there may they come from the corpus.
    by_text = bool(problem.reference and problem.reference.by_text)
    checksum = record.get("facts", problem.facts.checksum)
    require(
        checksum == problem.facts.checksum or (by_text and checksum == bank.corpus.checksum),
        f"{place} was predicted from other sentences than this task's. Check --task.",
    )
    sentences = dict(problem.facts.by_id)
    for name, fact_id in leaves.items():
        text = problem.facts.by_id.get(str(fact_id)) or bank.corpus.by_id.get(str(fact_id))
        if text is None or (name != fact_id and not by_text):
            raise UserError(f"{place}: {fact_id!r} is not a sentence of this task. Check --task.")
        sentences[name] = text
    return PredictedProof(record["proof"], sentences)


def _tree(options: argparse.Namespace) -> None:
    """Draw each proof of a file of predictions."""
    for number, record in read_json_lines(options.predictions):
        try:
            print(drawn_prediction(record), end="\n\n")
        except (LookupError, TypeError, ValueError):
            raise UserError(
                f"{options.predictions}, line {number}: this draws only what `nsai predict` writes."
            ) from None

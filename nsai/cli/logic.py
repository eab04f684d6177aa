"""The ``nsai logic`` commands, which work with a logic program without training."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from nsai.errors import require
from nsai.io.text import json_line
from nsai.logic.compilation import MAX_NODES
from nsai.logic.grounding import MAX_ATOMS
from nsai.logic.program import read_program
from nsai.logic.queries import answer_queries
from nsai.logic.sampling import SAMPLES


def run(arguments: Sequence[str]) -> None:
    """Run the subcommand that the arguments name."""
    options = _parser().parse_args(arguments or ["--help"])
    options.action(options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nsai logic", description="Work with a logic program, without training.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    purpose = "print the probability of each query as JSON"
    running = commands.add_parser("run", help=purpose, description=purpose)
    running.set_defaults(action=_run)
    running.add_argument("program", type=Path, help="a file in ProbLog's syntax")
    running.add_argument("--encoding", help="the file's encoding (default: UTF-8)")
    for flag, default, meaning in (
        ("--max_atoms", MAX_ATOMS, "refuse a program whose grounding needs more atoms"),
        ("--max_nodes", MAX_NODES, "sample if compiling needs more nodes"),
        ("--samples", SAMPLES, "how many worlds to sample then"),
        ("--seed", 0, "the seed of those samples"),
    ):
        running.add_argument(flag, type=int, default=default, metavar="N", help=f"{meaning} (default: {default})")
    return parser


def _run(options: argparse.Namespace) -> None:
    for name, least in {"max_atoms": 1, "max_nodes": 0, "samples": 1, "seed": 0}.items():
        require(least <= getattr(options, name) <= 10**9, f"--{name} must be between {least} and {10**9:,}.")
    program = read_program(options.program.expanduser(), options.encoding)
    answers = answer_queries(program, options.max_atoms, options.max_nodes, options.samples, options.seed)
    record = {"queries": answers.probabilities, "exact": answers.standard_errors is None}
    if answers.standard_errors is not None:
        record["standard_errors"] = answers.standard_errors
    sys.stdout.buffer.write(json_line(record))

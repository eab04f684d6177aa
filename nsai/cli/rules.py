"""The ``nsai rules`` commands, which work with a rule file without training.

A command imports torch, Arrow or matplotlib only when it needs them, so that checking a file starts quickly.
"""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from nsai.cli.streams import CommandParser
from nsai.errors import UserError, require, suggestion
from nsai.io.outline import printable, printable_yaml
from nsai.io.progress import with_progress
from nsai.io.text import ENCODING_HELP, assume_encoding, json_line, read_json_lines, read_text
from nsai.rules.language.files import check_rules, load_rules, shipped_rules
from nsai.rules.language.schema import RuleFile
from nsai.rules.settings import Semantics
from nsai.rules.trees import dependency_tree, evidence_tree


def run(arguments: Sequence[str]) -> None:
    """Run the subcommand that the arguments name."""
    options = _parser().parse_args(arguments or ["--help"])
    assume_encoding(options.encoding)
    options.action(options)


def _parser() -> argparse.ArgumentParser:
    parser = CommandParser("nsai rules", description="Work with a rule file, without training.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    rules_help = f"a YAML or JSON file, or one of: {', '.join(shipped_rules())}"

    def add_command(
        name: str, action: Callable[[argparse.Namespace], None], purpose: str, takes_rules: bool = True
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.set_defaults(action=action)
        command.add_argument("--encoding", help=ENCODING_HELP)
        if takes_rules:
            command.add_argument("rules", type=_find_rule_file, help=rules_help)
        return command

    add_command("check", _check, "report every problem in a rule file")

    running = add_command("run", _run, "apply the rules to each row of a table, and print JSON Lines")
    running.add_argument("table", type=Path, help="a CSV, TSV, Excel or Parquet file")
    running.add_argument("--tree", action="store_true", help="print readable trees in place of JSON")
    running.add_argument("--no-evidence", action="store_true", help="print only the facts")
    running.add_argument("--semantics", choices=["exact", "product", "minmax", "sigmoid"], default=Semantics.kind)
    running.add_argument("--max_nodes", type=int, default=Semantics.max_nodes, help="the budget of compilation")
    running.add_argument("--samples", type=int, default=Semantics.samples, help="the worlds to sample past it, per row")
    running.add_argument("--seed", type=int, default=Semantics.seed, help="the seed of those samples")
    running.add_argument("--max_steps", type=int, help="the most iterations of a cycle")
    running.add_argument("--columns", help="for a table with no header, their names with commas between")
    running.add_argument("--id_column", default="id", help="the column that names each row, if the table has it")
    running.add_argument("--delimiter", help="the character between cells")
    running.add_argument("--decimal", choices=[".", ","], help="the decimal mark")
    running.add_argument("--date_format", help="how dates are written, such as %%d/%%m/%%Y")
    running.add_argument("--sheet", help="a workbook's sheet, by name or position; by default the first visible one")

    graph = add_command("graph", _graph, "draw what depends on what")
    graph.add_argument("--output", type=Path, help="a .png, .svg or .pdf file; by default, a tree in the terminal")

    add_command("show", _show, "print a shipped rule file, to start your own from")

    tree = add_command("tree", _tree, "print saved evidence chains as readable trees", takes_rules=False)
    tree.add_argument("predictions", type=Path, help="from `nsai predict` or `nsai rules run`")

    export = add_command(
        "export", _export, "print a checkpoint's rules, with their learned weights, as a rule file", takes_rules=False
    )
    export.add_argument("checkpoint")

    add_command("schema", _schema, "print the JSON Schema of a rule file, for editors", takes_rules=False)
    return parser


def _check(options: argparse.Namespace) -> None:
    rules, errors, notes = check_rules(options.rules)
    for note in notes:
        print(f"note: {note}")
    if rules is None:
        count = "1 error" if len(errors) == 1 else f"{len(errors)} errors"
        raise UserError("\n".join([f"{count} in {options.rules}", *errors]))
    print(f"{options.rules} is sound: {len(rules.facts)} facts, {len(rules.rules)} rules.")


def _run(options: argparse.Namespace) -> None:
    from nsai.io.tables import TableFormat
    from nsai.rules.tables.running import run_rules

    columns = options.columns.split(",") if options.columns else None
    table_format = TableFormat(
        options.encoding, options.delimiter, options.decimal, columns, options.sheet, options.date_format
    )
    semantics = Semantics(
        options.semantics, options.max_steps, max_nodes=options.max_nodes, samples=options.samples, seed=options.seed
    )
    with_evidence = options.tree or not options.no_evidence
    rules = load_rules(options.rules)
    records = run_rules(rules, options.table, table_format, semantics, with_evidence, options.id_column)
    for number, record in enumerate(with_progress(records, "Rows done"), start=1):
        sys.stdout.buffer.write(_as_tree(record, number).encode() if options.tree else json_line(record))


def _graph(options: argparse.Namespace) -> None:
    rules = load_rules(options.rules)
    if options.output is None:
        print(dependency_tree(rules))
        return
    from nsai.rules.explain.drawing import MAX_FACTS, MAX_PREMISES, draw_rules, fits_a_picture

    require(options.output.suffix in {".png", ".svg", ".pdf"}, "--output must end in .png, .svg or .pdf.")
    require(
        fits_a_picture(rules),
        f"A picture holds at most {MAX_FACTS} facts and {MAX_PREMISES:,} premises. Leave out --output for a tree.",
    )
    draw_rules(rules).savefig(options.output)


def _show(options: argparse.Namespace) -> None:
    print(read_text(options.rules), end="")


def _tree(options: argparse.Namespace) -> None:
    for line, record in read_json_lines(options.predictions):
        try:
            print(_as_tree(record, line), end="")
        except (KeyError, TypeError, AttributeError):
            raise UserError(f"{options.predictions}, line {line} holds no evidence chain.") from None


def _export(options: argparse.Namespace) -> None:
    from nsai.io.checkpoints import KEY, read_checkpoint
    from nsai.rules.learning.saved import learned_rules, written_rules

    checkpoint = read_checkpoint(options.checkpoint)
    require("rules" in checkpoint[KEY], f"{options.checkpoint} is not a checkpoint of the rule engine.")
    content = learned_rules(checkpoint, written_rules(checkpoint)).as_dict()
    print(printable_yaml(content, Dumper=yaml.SafeDumper, sort_keys=False, default_flow_style=None), end="")


def _schema(options: argparse.Namespace) -> None:
    print(json.dumps(RuleFile.model_json_schema(), indent=2))


def _as_tree(record: dict[str, Any], row_number: int) -> str:
    """Format a line of ``nsai predict`` or ``nsai rules run`` as a heading and its tree of evidence."""
    if "prediction" in record:
        identifier = json.dumps(record["id"], ensure_ascii=False)
        prediction = json.dumps(record["prediction"], ensure_ascii=False)
        heading = f"{identifier}: {prediction}"
    else:
        heading = f"Row {json.dumps(record.get('id', row_number), ensure_ascii=False)}"
        heading += f", line {record['line']}" if "line" in record else ""
    explanation = record.get("explanation", record)
    if explanation.get("standard_errors"):
        heading += "  (sampled)"
    if violated := explanation.get("violated"):
        heading += f"  (violates {', '.join(violated)})"
    return f"{printable(heading)}\n{evidence_tree(explanation['evidence'])}\n\n"


def _find_rule_file(name: str) -> Path:
    """Return the user's file of that name, or else the shipped one. A folder does not hide a shipped file."""
    path = Path(name).expanduser()
    shipped = shipped_rules()
    if name in shipped and (path.is_dir() or not path.exists()):
        return shipped[name]
    require(path.exists(), f"The rule file {name} does not exist.{suggestion(name, shipped)}")
    return path

"""``nsai rules``: working with a rule file, without training."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from nsai.errors import UserError, require, suggestion
from nsai.io.text import json_line, read_json_lines, read_text
from nsai.rules.language.files import check_rules, load_rules, shipped_rules
from nsai.rules.language.schema import RuleFile
from nsai.rules.settings import Semantics
from nsai.rules.trees import dependency_tree, evidence_tree


def run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("nsai rules", description="Work with a rule file, without training.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Callable[[argparse.Namespace], None], takes_rules: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(action.__name__.strip("_"), help=action.__doc__, description=action.__doc__)
        sub.set_defaults(action=action)
        if takes_rules:
            sub.add_argument(
                "rules", type=_rule_file, help=f"a YAML or JSON file, or one of: {', '.join(shipped_rules())}"
            )
        return sub

    command(_check)
    running = command(_run)
    running.add_argument("table", type=Path, help="a CSV, TSV or Excel file")
    running.add_argument("--tree", action="store_true", help="print readable trees in place of JSON")
    running.add_argument("--no-evidence", action="store_true", help="print only the facts")
    running.add_argument("--semantics", choices=["product", "minmax", "sigmoid"], default="product")
    running.add_argument("--max_steps", type=int, help="the most iterations of a cycle")
    running.add_argument("--columns", help="for a table with no header, their names with commas between")
    running.add_argument("--encoding")
    running.add_argument("--delimiter")
    running.add_argument("--decimal", choices=[".", ","])
    command(_graph).add_argument(
        "--output", type=Path, help="a .png, .svg or .pdf file; by default, a tree in the terminal"
    )
    command(_show)
    command(_tree, takes_rules=False).add_argument(
        "predictions", type=Path, help="from `nsai predict` or `nsai rules run`"
    )
    command(_export, takes_rules=False).add_argument("checkpoint")
    command(_schema, takes_rules=False)
    options = parser.parse_args(arguments or ["--help"])
    options.action(options)


def _check(options: argparse.Namespace) -> None:
    """report every problem in a rule file"""
    rules, errors, notes = check_rules(options.rules)
    for note in notes:
        print(f"note: {note}")
    if rules is None:
        raise UserError(f"{len(errors)} error{'s' * (len(errors) > 1)} in {options.rules}\n" + "\n".join(errors))
    print(f"{options.rules} is sound: {len(rules.facts)} facts, {len(rules.rules)} rules.")


def _run(options: argparse.Namespace) -> None:
    """apply the rules to each row of a table, and print JSON Lines"""
    from nsai.io.tables import TableFormat
    from nsai.rules.tables.running import run_rules

    form = TableFormat(
        options.encoding, options.delimiter, options.decimal, options.columns and options.columns.split(",")
    )
    semantics = Semantics(options.semantics, options.max_steps)
    records = run_rules(
        load_rules(options.rules), options.table, form, semantics, options.tree or not options.no_evidence
    )
    for number, record in enumerate(records, start=1):
        sys.stdout.buffer.write(_as_tree(record, number).encode() if options.tree else json_line(record))


def _graph(options: argparse.Namespace) -> None:
    """draw what depends on what"""
    rules = load_rules(options.rules)
    if options.output is None:
        print(dependency_tree(rules))
        return
    from nsai.rules.explain.drawing import MAX_FACTS, draw_rules

    require(options.output.suffix in {".png", ".svg", ".pdf"}, "--output must end in .png, .svg or .pdf.")
    require(len(rules.facts) <= MAX_FACTS, f"A picture holds at most {MAX_FACTS} facts. Leave out --output for a tree.")
    draw_rules(rules).savefig(options.output)


def _show(options: argparse.Namespace) -> None:
    """print a shipped rule file, to start your own from"""
    print(read_text(options.rules), end="")


def _tree(options: argparse.Namespace) -> None:
    """print saved evidence chains as readable trees"""
    for line, record in read_json_lines(options.predictions):
        try:
            print(_as_tree(record, line), end="")
        except (KeyError, TypeError, AttributeError):
            raise UserError(f"{options.predictions}, line {line} holds no evidence chain.") from None


def _export(options: argparse.Namespace) -> None:
    """print a checkpoint's rules, with their learned weights, as a rule file"""
    from nsai.io.checkpoints import KEY, read_checkpoint
    from nsai.rules.learning.saved import learned_rules, written_rules

    checkpoint = read_checkpoint(options.checkpoint)
    require("rules" in checkpoint[KEY], f"{options.checkpoint} is not a checkpoint of the rule engine.")
    content = learned_rules(checkpoint, written_rules(checkpoint)).as_dict()
    print(yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None), end="")


def _schema(options: argparse.Namespace) -> None:
    """print the JSON Schema of a rule file, for editors"""
    print(json.dumps(RuleFile.model_json_schema(), indent=2))


def _as_tree(record: dict[str, Any], number: int) -> str:
    heading = f"Row {number}"
    if "prediction" in record:
        heading = (
            f"{json.dumps(record['id'], ensure_ascii=False)}: {json.dumps(record['prediction'], ensure_ascii=False)}"
        )
    return f"{heading}\n{evidence_tree(record.get('explanation', record)['evidence'])}\n\n"


def _rule_file(name: str) -> Path:
    path, shipped = Path(name).expanduser(), shipped_rules()
    require(path.exists() or name in shipped, f"The rule file {name} does not exist.{suggestion(name, shipped)}")
    return path if path.exists() and not (path.is_dir() and name in shipped) else shipped[name]

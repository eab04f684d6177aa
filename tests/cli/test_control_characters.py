"""A user's text may hold characters that a terminal would obey. No command prints them raw."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

TEXT = "a\x1b[2Jb\x9b2Jc\u202ed\x7f"
RULES = {
    "facts": [{"id": "hot", "name": TEXT, "when": "note != 'ok'"}, {"id": f"stop{TEXT}"}, {"id": f"idle{TEXT}"}],
    "rules": [{"id": TEXT, "premises": ["hot"], "conclusion": f"stop{TEXT}"}],
}


@pytest.fixture
def safely(nsai):
    def run(*arguments, **options):
        outcome = nsai(*arguments, **options)
        assert (outcome.out + outcome.err).replace("\n", "").isprintable()
        return outcome

    Path(f"{TEXT}.json").write_text(json.dumps(RULES))
    rows = [f"{TEXT}{row},{'ok' if row % 2 else TEXT},{1 - row % 2},0" for row in range(20)]
    Path("table.csv").write_text("\n".join([f"id,note,stop{TEXT},idle{TEXT}", *rows]), encoding="utf-8")
    return run


def test_light_commands(safely):
    rules = f"{TEXT}.json"
    assert r"\x9b" in safely("rules", "check", rules).out
    assert r"\u202e" in safely("rules", "graph", rules).out
    safely("rules", "show", rules)
    safely("rules", "run", rules, "table.csv", "--tree")
    assert f"stop{TEXT}" in safely("rules", "run", rules, "table.csv").records[0]["facts"]
    safely("rules", "run", rules, TEXT, status=1)
    for command in (["rules", "check", rules], ["configs", "rules/triage"], ["proofs", "tree", "file"]):
        safely(*command, TEXT, status=2)


def test_a_run(safely):
    fit = "fit", "--config=rules/custom", f"--model.rules={TEXT}.json", "--data.train=table.csv"
    safely(*fit, "--trainer.max_epochs=1", f"--trainer.default_root_dir={TEXT}")
    [checkpoint] = Path(TEXT).glob("*/checkpoints/best.ckpt")
    safely("test", f"--ckpt_path={checkpoint}", "--data.test=table.csv")
    predicted = safely("predict", f"--ckpt_path={checkpoint}", "--input=table.csv")
    assert predicted.records[0]["id"] == f"{TEXT}0"
    Path("predicted.jsonl").write_text(predicted.out, encoding="utf-8")
    safely("rules", "tree", "predicted.jsonl")
    assert yaml.safe_load(safely("rules", "export", checkpoint).out)["rules"][0]["id"] == TEXT
    assert TEXT in yaml.safe_load(safely(*fit, "--print_config").out)["model"]["init_args"]["rules"]


def test_warnings_logs_and_tracebacks():
    program = (
        "import logging, sys, warnings; from nsai.cli import main; main(['--version']); text = sys.argv[1]; "
        "warnings.warn(text); logging.getLogger('library').error(text); raise ValueError(text)"
    )
    printed = subprocess.run([sys.executable, "-c", program, TEXT], capture_output=True, text=True).stderr
    assert printed.count(r"b\x9b2Jc\u202ed") == 3
    assert printed.replace("\n", "").isprintable()

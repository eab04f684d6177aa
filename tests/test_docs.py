"""The manual's code runs as it stands."""

import re
import shlex
from pathlib import Path

import pytest
import torch

from nsai.abduction import Reasoner

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), flags=re.DOTALL)
    assert found
    return found


def executed(code):
    exec(code, names := {})
    return names


@pytest.mark.parametrize("page", ["abduction.md", "rules.md"])
def test_the_python_examples_run(page):
    for code in blocks(page, "python"):
        executed(code)


def test_the_manuals_addition_adds_numbers_of_100_digits():
    (code,) = [code for code in blocks("abduction.md", "python") if "class Addition" in code]
    total = 10**100 + 7
    best = Reasoner(executed(code)["Addition"]()).abduce(torch.randn(1, 200, 10), [total], hard=True)
    digits = "".join(map(str, best.posterior[0].argmax(-1).tolist()))
    assert int(digits[:100]) + int(digits[100:]) == total


def test_the_rule_engines_first_five_minutes(nsai):
    Path("rules.yaml").write_text(blocks("rules.md", "yaml")[0])
    Path("train.csv").write_text(blocks("rules.md", "csv")[0])
    for line in blocks("rules.md", "sh")[0].splitlines():
        command, _, target = line.partition("#")[0].partition(">")
        printed = nsai(*shlex.split(command)[1:]).out
        if target:
            Path(target.strip()).write_text(printed)
    assert Path("runs/run-1/checkpoints/best.ckpt").exists()

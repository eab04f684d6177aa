"""The manual's commands and code run as they stand, in their order."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from benchmarks.tables import with_tables
from nsai.abduction import Reasoner
from tests.fewshot.samples import digit_folders
from tests.projects import write_tiny_dinov2
from tests.proofs.samples import write_models, write_trees
from tests.small_data import write_entailmentbank

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"])
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
BRIEF = ["--trainer.max_steps=2"]


def blocks(page):
    return BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))


@pytest.fixture
def follow(nsai):
    """Does what a page says, with further flags for each `nsai fit`. It gives the names that its Python defined."""

    def command(line, fit_flags):
        typed, _, target = line.partition(" #")[0].partition(">")
        match shlex.split(typed):
            case ["nsai", *words]:
                printed = nsai(*words, *fit_flags * (words[0] == "fit"), process="ddp" in words).out
                if target:
                    Path(target.strip()).write_text(printed)
            case ["python", script]:
                runpy.run_path(script)
            case ["make", goal]:
                subprocess.run(["make", "--dry-run", goal], cwd=ROOT, check=True, capture_output=True)
            case words:
                assert words[0] in {"pip", "tensorboard"}

    def run(page, fit_flags=BRIEF, only=""):
        names = {}
        for language, title, text in blocks(page):
            if title:  # after any lines that the test has put there
                with Path(title).open("a", encoding="utf-8") as file:
                    file.write(text)
            elif language == "python":
                exec(text, names)
            elif language == "sh" and only in text:
                for line in text.splitlines():
                    command(line, fit_flags)
        return names

    return run


def stand_ins(text=""):
    """transformers takes a folder before a model of the same name on the hub."""
    write_models(Path("tiny"), text)
    shutil.copytree("tiny/t5", "google/flan-t5-small")
    for name in ("cross-encoder/ms-marco-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"):
        shutil.copytree("tiny/bert", name)


def test_every_page_with_code_has_a_test():
    runnable = {page.relative_to(ROOT).as_posix() for page in PAGES if {"sh", "python"} & {b[0] for b in blocks(page)}}
    assert runnable == set(re.findall(r'"((?:docs/|examples/)?[\w-]+\.md)"', Path(__file__).read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/rules.md",
        "docs/callbacks.md",
        "docs/devices.md",
        "docs/command-line.md",
        "docs/datasets.md",
        "docs/tables.md",
    ],
)
def test_a_page_that_needs_no_files(follow, page):
    follow(page, ["--trainer.limit_train_batches=2"])


def test_logic_programs(follow):
    assert follow("docs/logic.md")["log_sums"].logsumexp(dim=1).abs().max() < 1e-5


def test_abduction(follow):
    for number, image in enumerate(sorted(digit_folders("digits", {3: 1, 4: 2, 5: 1}).rglob("*.png")), start=1):
        Path("scans").mkdir(exist_ok=True)
        image.rename(f"scans/{number}.png")
    addition, total = follow("docs/abduction.md")["Addition"], 10**100 + 7
    best = Reasoner(addition()).abduce(torch.randn(1, 200, 10), [total], hard=True)
    digits = "".join(map(str, best.posterior[0].argmax(-1).tolist()))
    assert int(digits[:100]) + int(digits[100:]) == total


def test_few_shot_learning(follow):
    write_tiny_dinov2("facebook/dinov2-small")
    for skip, folder in enumerate(["classes", "test_classes", "new_images"]):
        digit_folders(folder, {0: 4, 1: 4}, skip=4 * skip)
    follow("docs/fewshot.md")


def test_proofs(follow, real_data, monkeypatch):
    monkeypatch.setenv("NSAI_DATA", str(write_entailmentbank(Path("data").absolute(), real_data)))
    stand_ins()
    write_trees("trees.jsonl", 9)
    write_trees("test.jsonl", 2, seed=1)
    Path("facts.txt").write_text("a whale is a mammal\nmammals have lungs\n")
    Path("hypotheses.txt").write_text("a whale has lungs\n")
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    flags = [*BRIEF, "--data.train_fraction=0.05", "--data.eval_batch_size=2", "--trainer.limit_val_batches=2"]
    assert follow("docs/proofs.md", flags)["proof"].steps[-1].conclusion == "a whale has lungs"


@pytest.mark.parametrize(
    ("method", "score", "least"),
    [
        ("abduction", "accuracy", 0.85),
        ("rules", "accuracy", 0.9),
        ("logic", "accuracy", 0.75),
        ("fewshot", "accuracy", 0.85),
        ("proofs", "leaves_f1", 0.6),
    ],
)
def test_an_example_learns(follow, method, score, least):
    shutil.copytree(ROOT / "examples" / method, method, ignore=shutil.ignore_patterns("data"))
    if method == "proofs":
        stand_ins(Path("proofs/make_data.py").read_text())
    follow("examples/README.md", [], only=f"{method}/make_data.py")
    [scores] = (json.loads(path.read_text()) for path in Path("runs").glob("*/test_metrics.json"))
    assert scores[f"test/{score}"] >= least
    if method == "abduction":
        doubts = Path("runs/slips-1/doubts.csv").read_text().splitlines()[1:]
        assert len(doubts) == round(301 * (1 - scores["test/accuracy"]))


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_the_tables_are_those_of_the_recorded_results(page):
    assert with_tables(page) == page.read_text(encoding="utf-8")

"""Every shipped config trains through the command line, for a step or two and on little data."""

import contextlib
import shutil
from pathlib import Path

import pytest
import yaml

from nsai.cli.configs import shipped
from tests.fewshot.samples import digit_folders
from tests.projects import write_sums_project, write_tiny_dinov2
from tests.proofs.samples import ROLES, tiny_flags, write_trees
from tests.small_data import write_entailmentbank, write_miniimagenet, write_trec

BRIEF = [
    "--trainer.max_steps=2",
    "--trainer.limit_val_batches=2",
    "--trainer.check_val_every_n_epoch=1",
    "--trainer.enable_progress_bar=false",
]
EPISODIC = {"Omniglot", "MiniImageNet"}  # these take a `fast_dev_run`, which prints no scores


def read(name):
    return yaml.safe_load(shipped()[name].read_text(encoding="utf-8"))


def class_of(section):
    return section["class_path"].rpartition(".")[2]


def data_flags(config, request):
    """Write the files that a config's DataModule reads, or ask for the real data. Return flags that keep it small."""
    kind = class_of(config["data"])
    match kind:
        case "DigitsSum":
            return []
        case "AbductionFiles":
            write_sums_project(Path())
            return []
        case "RuleTables":
            Path("rules.yaml").write_text("facts: [a, b]\nrules: [{id: one, premises: [a], conclusion: b}]")
            Path("train.csv").write_text("a,b\n" + "0,0\n1,1\n" * 10)
            return []
        case "ProgramFiles":
            Path("program.pl").write_text("t(_)::b :- a. query(b).")
            Path("train.csv").write_text("a,b\n" + "0,0\n1,1\n" * 10)
            return []
        case "ImageFolders":
            return [f"--data.support={digit_folders('support', {0: 5, 1: 5})}", "--data.size=28"]
        case "ProofFiles":
            write_trees("trees.jsonl", 12)
            return ["--data.eval_batch_size=1"]
        case "MiniImageNet":
            return [f"--data.root={write_miniimagenet(Path())}", "--data.train_way=10", "--data.turned=2"]
    real_data = request.getfixturevalue("real_data")
    match kind:
        case "Formulas":
            return ["--data.formulas=200"]
        case "Sudoku" | "Reachability":
            return ["--data.puzzles=32"]
        case "Kinship":
            return ["--data.val_fraction=0.9997", "--data.eval_batch_size=1"]
        case "Trec":
            return [f"--data.root={write_trec(Path(), real_data, distinct=10)}"]
        case "EntailmentBank":
            shared = request.getfixturevalue("shared")
            root = shared.once("entailmentbank", lambda folder: write_entailmentbank(folder, real_data, rows=12))
            return [f"--data.root={root}", "--data.eval_batch_size=1"]
    return []


def model_flags(name, config, request):
    """Put small models in place of the pretrained ones that a config names. Return the flags that this takes."""
    if name.startswith("proofs/"):
        flags = tiny_flags(name, request.getfixturevalue("tiny"))
        if class_of(config["model"]) == "Prover":
            flags.append("--model.search.max_steps=2")  # an untrained model would take all 20
        one_device = ["--trainer.devices=1", "--trainer.strategy=auto", "--trainer.precision=32"]
        return [*flags, *one_device, "--trainer.max_steps=1"]
    if "dinov2" in str(config):
        write_tiny_dinov2("facebook/dinov2-small")
    if class_of(config["model"]) == "MamlLearner":
        pytest.importorskip("learn2learn", reason="needs learn2learn: make test-learn2learn")
    return []


@pytest.fixture
def fit(nsai, shared, request):
    """Trains a shipped config, after any that it names as helpers. Each is trained once, in a folder of its own."""

    def fit(name):
        def make(folder):
            with contextlib.chdir(folder):
                return folder, train(name)

        return shared.once(f"configs/{name}", make)

    def train(name):
        config = read(name)
        flags = [*BRIEF, *data_flags(config, request), *model_flags(name, config, request)]
        if class_of(config["data"]) in EPISODIC:
            flags.append("--trainer.fast_dev_run=true")
        for role in ROLES:
            if helper := config["model"].get("init_args", {}).get(role):
                folder, _ = fit(f"proofs/{helper}")
                shutil.copytree(folder / "runs", "runs", dirs_exist_ok=True)
        return nsai("fit", f"--config={name}", *flags)

    return fit


def test_configs_are_found_for_every_method():
    assert {name.partition("/")[0] for name in shipped()} >= {"abduction", "rules", "fewshot", "proofs"}
    assert {f"proofs/task{task}{size}" for task in "123" for size in ("", "_small")} < shipped().keys()


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_config_trains(fit, name):
    _, outcome = fit(name)
    if class_of(read(name)["data"]) in EPISODIC:
        assert [line.partition(":")[0] for line in outcome.err.splitlines()] == ["Device"]
    else:
        assert "Validation accuracy" in outcome.out

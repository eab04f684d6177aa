"""The checkpoints and rule files of every release keep opening, and keep their answers."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch import Trainer

from nsai.datamodules import RuleTables
from nsai.lit_models import RuleLearner
from tests.released.record import INPUTS

RELEASES = sorted(path for path in Path(__file__).parent.glob("[0-9]*") if path.is_dir())
DATA_FLAGS = {"abduction": "train", "rules": "train", "fewshot": "support", "proofs": "train"}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name, autouse=True)
def release(request, own_state):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def answers(name):
    return [json.loads(line) for line in Path(f"{name}.answers.jsonl").read_text().splitlines()]


def assert_kept(now, then):
    """A later release may add keys. Numbers may differ in their last digits from one processor to another."""
    if isinstance(then, dict):
        assert now.keys() >= then.keys()
        for key, value in then.items():
            assert_kept(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_kept(*pair)
    else:
        assert now == (pytest.approx(then, abs=2e-4) if isinstance(then, float) else then)


def test_there_is_a_release():
    assert RELEASES[0].name == "0.1.0"


@pytest.mark.parametrize("method", INPUTS)
def test_a_checkpoint_predicts_as_it_did(nsai, method):
    flags = f"--ckpt_path={method}.ckpt", f"--input={INPUTS[method]}", "--trainer.precision=32"
    assert_kept(nsai("predict", *flags).records, answers(method))


@pytest.mark.parametrize("method", INPUTS)
def test_a_run_is_resumed_with_its_optimiser(nsai, method):
    before = torch.load(f"{method}.ckpt")
    data = f"--data.{DATA_FLAGS[method]}={INPUTS[method]}"
    nsai("fit", f"--ckpt_path={method}.ckpt", data, f"--trainer.max_epochs={before['epoch'] + 2}")
    [after] = map(torch.load, Path("runs").glob("*/checkpoints/last.ckpt"))
    assert after["epoch"] == before["epoch"] + 1
    [old], [new] = before["optimizer_states"], after["optimizer_states"]
    assert old["state"]
    for number, state in old["state"].items():
        assert "exp_avg" not in state or new["state"][number]["step"] > state["step"]
        assert all(new["state"][number][name].shape == value.shape for name, value in state.items())


def test_a_helper_serves_a_new_prover(nsai):
    shutil.move("verifier.ckpt", "other.ckpt")
    flags = "--ckpt_path=proofs.ckpt", "--input=trees.jsonl", "--model.verifier=other.ckpt", "--trainer.precision=32"
    outcome = nsai("predict", *flags)
    assert "The verifier is other.ckpt" in outcome.err
    assert_kept(outcome.records, answers("proofs"))


def test_the_checkpoint_of_a_python_program_opens_in_both_ways():
    data = RuleTables(features=["heat", "kind"])
    assert_kept(RuleLearner.load_from_checkpoint("python.ckpt").predict("pumps.csv", data), answers("python"))
    trainer = Trainer(logger=False, enable_progress_bar=False)
    [records] = trainer.predict(RuleLearner(residual=True), data, ckpt_path="python.ckpt")
    assert_kept(records, answers("python"))


def test_a_rule_file_gives_the_same_confidences(nsai):
    assert_kept(nsai("rules", "run", "observed.yaml", "pumps.csv").records, answers("observed"))


def test_learned_rules_are_exported_as_they_were_and_load(nsai):
    assert_kept(
        yaml.safe_load(nsai("rules", "export", "rules.ckpt").out), yaml.safe_load(Path("exported.yaml").read_text())
    )
    assert "is sound" in nsai("rules", "check", "exported.yaml").out

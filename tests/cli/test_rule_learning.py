import json
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModel, AutoTokenizer

from nsai.datamodules.mnist import load_mnist
from nsai.lit_models import RuleLearner
from tests.small_data import write_trec

RULES = {
    "facts": [{"id": "worn", "source": "perception"}, "noisy", {"id": "hot", "when": "temp > 60"}, "monday", "fails"],
    "rules": [
        {"id": "wear", "premises": ["worn", "hot", "monday"], "conclusion": "fails"},
        {"id": "rumour", "premises": ["noisy"], "conclusion": "fails"},
    ],
}
BEST = "--ckpt_path=runs/run-1/checkpoints/best.ckpt"


def machines(count, seed):
    """In truth a machine fails when it is worn and hot: Mondays and noise have nothing to do with it."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        worn, temp = rng.random() < 0.5, rng.uniform(20, 100)
        row = {
            "id": f"m{number}",
            "hours": rng.gauss(900 if worn else 200, 100),
            "make": rng.choice("abc"),
            "temp": temp,
        }
        row |= {"noisy": rng.choice(["no"] * 3 + ["yes"]), "monday": rng.choice([0, 1])}
        rows.append(row | {"worn": int(worn) if number < 10 else None, "fails": int(worn and temp > 60)})
    return pd.DataFrame(rows)


def write_config(nsai, rules, **data):
    config = yaml.safe_load(nsai("configs", "rules/custom").out)
    config["data"]["init_args"] |= data
    config["trainer"] |= {"max_epochs": 20, "accelerator": "cpu"}
    config["model"]["init_args"]["lr"] = 0.1
    Path("config.yaml").write_text(yaml.safe_dump(config))
    Path("rules.yaml").write_text(yaml.safe_dump(rules))


@pytest.fixture
def folder(nsai):
    machines(400, 0).to_csv("train.csv", index=False)
    machines(60, 1).to_csv("test.csv", index=False)
    write_config(nsai, RULES, test="test.csv", features=["hours", "make"], batch_size=32)


@pytest.fixture
def fitted(nsai, folder):
    return nsai("fit", "--config=config.yaml")


def scores(nsai, *arguments):
    nsai("test", BEST, *arguments)
    return json.loads(Path("runs/run-1/test_metrics.json").read_text())


def test_training_finds_the_faults_in_the_rules(nsai, fitted):
    assert scores(nsai)["test/accuracy"] > 0.95
    wear, rumour = yaml.safe_load(nsai("rules", "export", BEST.partition("=")[2]).out)["rules"]
    assert rumour["weight"] < 0.1
    assert wear["strengths"][2] < 0.2 < 0.9 < min(wear["strengths"][:2])

    as_written = {row["rule"]: row["precision"] for row in json.loads(Path("runs/run-1/rule_report.json").read_text())}
    assert as_written["rumour"] < 0.4 < 0.9 < as_written["wear"]
    tags = EventAccumulator("runs/run-1").Reload().Tags()
    assert {"rules/graph", "rules/firing_and_weights"} <= set(tags["images"])
    assert {"confidence/worn", "confidence/fails"} <= set(tags["histograms"])
    assert "chains/1/text_summary" in tags["tensors"]


def test_predictions_need_neither_labels_nor_the_training_files(nsai, fitted):
    labelled = nsai("predict", BEST, "--input=test.csv").records
    machines(60, 1).drop(columns=["worn", "fails"]).iloc[:, ::-1].to_csv("bare.csv", index=False)
    shutil.move("runs/run-1/checkpoints/best.ckpt", "moved.ckpt")
    for name in ("train.csv", "test.csv", "rules.yaml", "config.yaml"):
        Path(name).unlink()
    assert nsai("predict", "--ckpt_path=moved.ckpt", "--input=bare.csv").records == labelled
    assert [rule.id for rule in RuleLearner.load_from_checkpoint("moved.ckpt").binding.base.rules] == ["wear", "rumour"]

    for record in labelled:  # the chain's own numbers give the answer
        entry = record["explanation"]["evidence"]["fails"]
        wear = entry["rules"][0]
        factors = [1 - s * (1 - p) for s, p in zip(wear["strengths"], wear["premises"].values(), strict=True)]
        assert wear["value"] == pytest.approx(wear["weight"] * torch.tensor(factors).prod().item(), abs=1e-4)
        assert record["prediction"] == ["fails"] * (entry["confidence"] >= entry["decision"]["threshold"])


def test_edited_rules_apply_to_a_trained_model(nsai, fitted):
    def confidences(rules):
        Path("rules.yaml").write_text(yaml.safe_dump(rules))
        records = nsai("predict", BEST, "--input=test.csv", "--model.rules=rules.yaml").records
        return [record["explanation"]["conclusions"]["fails"] for record in records]

    before = confidences(RULES)
    reordered = [rule | {"premises": rule["premises"][::-1]} for rule in RULES["rules"][::-1]]
    assert confidences({"facts": RULES["facts"][::-1], "rules": reordered}) == pytest.approx(before, abs=1e-4)
    extra = {"id": "new", "premises": ["monday"], "conclusion": "fails", "hard": True}
    expected = [max(value, monday) for value, monday in zip(before, machines(60, 1)["monday"], strict=True)]
    assert confidences(RULES | {"rules": [extra, *RULES["rules"]]}) == pytest.approx(expected, abs=1e-4)
    stored = nsai("predict", BEST, "--input=test.csv").records
    assert [record["explanation"]["conclusions"]["fails"] for record in stored] == before


def test_a_runs_config_keeps_the_rules_that_it_was_trained_with(nsai, fitted):
    before = nsai("predict", BEST, "--input=test.csv").records
    Path("rules.yaml").unlink()
    assert nsai("predict", BEST, "--config=runs/run-1/config.yaml", "--input=test.csv").records == before


def test_early_stopping_waits_for_the_last_stage(nsai, folder):
    never_better = "+=EarlyStopping", ".monitor=val/score", ".mode=max", ".min_delta=1", ".patience=2"
    nsai("fit", "--config=config.yaml", *(f"--trainer.callbacks{flag}" for flag in never_better))
    assert torch.load("runs/run-1/checkpoints/last.ckpt")["epoch"] == 5 + 2


def test_an_empty_cell_leaves_a_prediction_undetermined(nsai, fitted):
    Path("new.csv").write_text("hours,make,temp,noisy,monday\n1000,z,,no,1\n100,a,,no,1\n")
    worn, fresh = (record["explanation"] for record in nsai("predict", BEST, "--input=new.csv").records)
    assert (worn["conclusions"]["fails"], worn["evidence"]["fails"]["empty_cells"]) == (None, ["temp"])
    assert fresh["conclusions"]["fails"] < 0.5


@pytest.mark.parametrize(
    ("rename", "flags", "message"),
    [
        ({"noisy": "nosy"}, [], "no column 'noisy', but has 'nosy'"),
        ({"hours": "hour"}, [], "Did you mean 'hour'"),
        ({"fails": "fail"}, [], "no label column 'fails', but has 'fail'"),
        ({"fails": "outcome", "worn": "w"}, [], "No training case has a label"),
        ({}, ["--data.features=[hours,fails]"], "its label and never an input"),
        ({}, ["--data.features=[]"], "give a network inputs"),
        ({}, ["--data.features=[]", "--data.text=make"], "PretrainedTextEncoder"),
    ],
)
def test_a_mistake_is_named(nsai, folder, rename, flags, message):
    machines(50, 0).rename(columns=rename).to_csv("train.csv", index=False)
    assert message in nsai("fit", "--config=config.yaml", *flags, status=1).err


def test_a_resumed_run_passes_through_the_stages_as_an_unbroken_one(nsai, folder):
    Path("stopper.py").write_text(
        "import os\nfrom lightning.pytorch import Callback\n"
        "class Stop(Callback):\n"
        "    def on_train_epoch_start(self, trainer, model):\n"
        "        if trainer.current_epoch == 6 and os.path.exists('stop'):\n"
        "            raise SystemExit(9)\n"
    )
    run = [
        "fit",
        "--config=config.yaml",
        "--trainer.max_epochs=8",
        "--trainer.callbacks+=stopper.Stop",
        "--model.dropout=0.2",
    ]
    Path("stop").touch()
    nsai(*run, status=9)
    Path("stop").unlink()
    nsai(*run, "--ckpt_path=runs/run-1/checkpoints/last.ckpt")
    nsai(*run)
    resumed, unbroken = (torch.load(f"runs/run-{n}/checkpoints/last.ckpt")["state_dict"] for n in (2, 3))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_mnist_is_learned_through_the_rules(nsai, real_data):
    """No image has a digit for its label. Four properties, by hard rules, pin the digit down."""
    properties = {
        "odd": [1, 3, 5, 7, 9],
        "large": [5, 6, 7, 8, 9],
        "middling": [2, 3, 6, 7],
        "low_or_high": [0, 1, 2, 3, 8, 9],
    }
    names = [f"d{digit}" for digit in range(10)]
    rules = {
        "facts": [{"id": name, "source": "perception"} for name in names] + list(properties),
        "rules": [
            {"id": name, "premises": [names[d] for d in digits], "at_least": 1, "conclusion": name, "hard": True}
            for name, digits in properties.items()
        ],
        "exclusive": [{"id": "digit", "facts": names}],
    }
    images, labels = load_mnist("t10k")
    rows = []
    for number, label in enumerate(labels[:2000].tolist()):
        Image.fromarray(images[number, 0].numpy()).save(f"{number}.png")
        rows.append(
            {"file": f"{number}.png", "digit": names[label]} | {name: label in d for name, d in properties.items()}
        )
    pd.DataFrame(rows[:1700]).drop(columns="digit").to_csv("train.csv", index=False)
    pd.DataFrame(rows[1700:]).to_csv("test.csv", index=False)
    write_config(nsai, rules, test="test.csv", image="file", image_size=28, channels=1)
    nsai(
        "fit",
        "--config=config.yaml",
        "--model.encoder=nsai.networks.ConvNet",
        "--model.lr=0.003",
        "--trainer.max_epochs=6",
    )
    assert scores(nsai)["test/perception_accuracy"] > 0.9


@pytest.mark.parametrize(("name", "least"), [("triage", 1), ("maintenance", 0.99), ("splice", 0.94)])
def test_a_shipped_config_reaches_its_accuracy(nsai, real_data, name, least):
    nsai("fit", "--config", f"rules/{name}")
    nsai("test", f"--ckpt_path=runs/{name}-1/checkpoints/best.ckpt")
    assert json.loads(Path(f"runs/{name}-1/test_metrics.json").read_text())["test/accuracy"] >= least


def test_a_text_model_predicts_with_no_download_and_shows_the_networks_part(nsai, real_data):
    encoder = Path("encoder").absolute()
    for part in (AutoModel, AutoTokenizer):
        part.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").save_pretrained(encoder)
    small = f"--data.root={write_trec(Path(), real_data, distinct=100)}", "--trainer.limit_train_batches=15"
    nsai("fit", "--config=rules/trec", f"--model.encoder.name={encoder}", "--trainer.max_epochs=2", *small)
    shutil.rmtree(encoder)
    Path("new.csv").write_text("question\nHow many moons has Mars?\nWho wrote Emma?\n")
    records = nsai("predict", "--ckpt_path=runs/trec-1/checkpoints/last.ckpt", "--input=new.csv").records
    assert [record["prediction"] for record in records] == ["NUM", "HUM"]
    decision = records[0]["explanation"]["evidence"]["NUM"]["decision"]
    assert decision["final"] > decision["without_network"] > 1 / 6

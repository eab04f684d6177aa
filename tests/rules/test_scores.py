import json
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EMAWeightAveraging

from nsai.datamodules import RuleTables
from nsai.errors import UserError
from nsai.lit_models import RuleLearner
from nsai.networks import MLP
from nsai.rules import load_rules
from nsai.rules.engine import RuleEngine
from nsai.rules.one_class import require_both_classes
from nsai.rules.settings import Learning

BEST = "--ckpt_path=runs/run-1/checkpoints/best.ckpt"
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def rule(name, premises, conclusion, **more):
    return {"id": name, "premises": premises, "conclusion": conclusion, **more}


def write_run(rules, table, model=None, data=None, **trainer):
    Path("rules.yaml").write_text(yaml.safe_dump(rules))
    pd.DataFrame(table).to_csv("train.csv", index=False)
    config = {
        "model": {"class_path": "nsai.lit_models.RuleLearner", "init_args": {"rules": "rules.yaml", **(model or {})}},
        "data": {"class_path": "nsai.datamodules.RuleTables", "init_args": {"train": "train.csv", **(data or {})}},
        "trainer": {"max_epochs": 1, "enable_progress_bar": False, "logger": False, **trainer},
    }
    Path("run.yaml").write_text(yaml.safe_dump(config))


WEAK = {"facts": ["cough", "flu"], "rules": [rule("weak", ["cough"], "flu", weight=0.3)]}
COUGHS = {"cough": [1, 0] * 50, "flu": [1, 0] * 50}
AVERAGING = {"class_path": "lightning.pytorch.callbacks.EMAWeightAveraging", "init_args": {"decay": 0.9}}


def test_fit_scores_after_it_has_moved_the_thresholds(nsai):
    write_run(WEAK, COUGHS, {"learning": {"weights": False}})
    assert "Validation accuracy: 100.0% of cases (20 labelled cases)" in nsai("fit", "--config=run.yaml").out
    assert re.search(r"val/accuracy +1.0000  \(20 labelled cases\)", nsai("validate", BEST).out)


@pytest.mark.parametrize("more", [{}, {"update_starting_at_epoch": 0}])
def test_the_stored_scores_are_those_of_the_averaged_checkpoint(nsai, more):
    averaging = AVERAGING | {"init_args": AVERAGING["init_args"] | more}
    write_run(WEAK, COUGHS, {"rule_lr": 0.05}, {"batch_size": 16}, callbacks=[averaging], max_epochs=2)
    nsai("fit", "--config=run.yaml")
    stored = torch.load(BEST.partition("=")[2])["nsai"]["scores"]
    printed = dict(line.split()[:2] for line in nsai("validate", BEST).out.splitlines())
    assert printed["val/accuracy"] == "1.0000"
    assert printed == {name: f"{stored[name]:.4f}" for name in printed}


def test_an_averaged_model_keeps_its_thresholds_after_fit():
    write_run(WEAK, COUGHS)
    model, data = RuleLearner(WEAK, learning=Learning(weights=False)), RuleTables("train.csv")
    Trainer(max_epochs=1, callbacks=[EMAWeightAveraging()], **QUIET).fit(model, data)
    assert [record["prediction"] for record in model.predict("train.csv", data)[:2]] == [["flu"], []]


def test_each_test_keeps_its_scores_with_their_counts_and_set_up(nsai):
    rules = {"facts": ["a", "b", "c"], "rules": [rule("b", ["a"], "b"), rule("c", ["a"], "c")]}
    write_run(rules, {"a": [1, 0] * 5, "b": [1, 0] * 5, "c": [1, 0] * 5})
    nsai("fit", "--config=run.yaml")
    Path("test.csv").write_text("a,b,c\n1,1,1\n1,0,\n0,0,\n0,,0\n1,,\n")
    Path("edited.yaml").write_text(json.dumps(rules | {"rules": [rule("b", ["not a"], "b"), rules["rules"][1]]}))
    lines = nsai("test", BEST, "--data.test=test.csv").out.splitlines()
    counts = dict(re.fullmatch(r"test/(\S+) +[\d.]+  \((\d+) .*\)", line).groups() for line in lines)
    assert counts == {"accuracy": "4", "score": "4", "undetermined": "5", "f1/b": "3", "f1/c": "2"}

    assert "test_metrics-2.json" in nsai("test", BEST, "--data.test=test.csv", "--model.rules=edited.yaml").err
    first, second = (json.loads(Path(f"runs/run-1/test_metrics{end}.json").read_text()) for end in ("", "-2"))
    assert (first["test/accuracy"], second["test/accuracy"], second["count/accuracy"]) == (0.75, 0.5, 4)
    assert "setup/model.rules" not in first
    assert second["setup/model.rules"].endswith("edited.yaml")
    assert first["setup/data.test.sha256"] == second["setup/data.test.sha256"] != second["setup/model.rules.sha256"]


@pytest.mark.parametrize("callbacks", [[], [EMAWeightAveraging(decay=0.7)]], ids=["plain", "averaged"])
def test_values_that_no_label_speaks_of_stay_as_written(callbacks):
    written = [
        rule("flu", ["cough"], "flu", weight=0.01),
        rule("off", ["cough", "not fever"], "flu", weight=0),
        *(rule(f"rare{number}", ["cough"], "rare", weight=0.001) for number in range(40)),
        *(rule(f"strict{number}", ["cough", "fever"], "never") for number in range(40)),
        rule("tiny", ["cough"], "faint", weight=1e-8),
        rule("likely", ["cough"], "nearly", weight=0.999),
        rule("certain", ["cough"], "surely"),
    ]
    rules = {"facts": ["cough", "fever", "flu", "rare", "never", "faint", "nearly", "surely"], "rules": written}
    write_run(rules, COUGHS | {"fever": 0})
    model, data = RuleLearner(rules, calibrate=False), RuleTables("train.csv", batch_size=8)
    Trainer(max_epochs=4, callbacks=callbacks, **QUIET).fit(model, data)
    conclusions = model.predict("train.csv", data)[0]["explanation"]["conclusions"]
    assert conclusions.pop("flu") > 0.5  # a small weight is still learned
    assert conclusions == pytest.approx(
        {"rare": 1 - 0.999**40, "never": 0, "faint": 0, "nearly": 0.999, "surely": 1}, abs=1e-5
    )
    assert model.model.engine.weights.exported().rules[1:] == load_rules(rules).rules[1:]


def test_a_weight_of_0_never_fires_in_training_and_spoils_no_gradient():
    rules = load_rules({"facts": ["a", "b", "c"], "rules": [rule("off", ["a", "b"], "c", weight=0)]})
    engine, inputs = RuleEngine(rules, learning=Learning()), torch.tensor([[0.9, 0.8, 0]], requires_grad=True)
    confidence = engine(inputs).confidences[0, 2]
    assert confidence == 0
    assert all(part.isfinite().all() for part in torch.autograd.grad(confidence, [inputs, engine.weights.logits]))


MACHINES = {
    "facts": [{"id": "worn", "source": "perception"}, "fault", "noise", "left", "right"],
    "rules": [rule(name, ["worn"], name) for name in ("fault", "noise", "left", "right")],
    "exclusive": [{"id": "side", "facts": ["left", "right"]}],
}


@pytest.mark.parametrize(
    ("labels", "refusal"),
    [
        ({"fault": [1, 1, None]}, "'fault' has no negative label"),
        ({"fault": [0, 0, 0]}, "'fault' has no positive label"),
        ({"worn": [1, None, 1]}, "'worn' has no negative"),
        ({"fault": [1, 0, 1], "noise": [1, 1, None]}, "'noise' has no negative"),
        ({"left": [1, 1, 1], "right": [0, 0, 0]}, "'left' has no negative"),
        ({"fault": [1, 0, 1], "worn": [1, None, None]}, None),
        ({"fault": [1, 0, 1], "noise": [0, 0, 0]}, None),
        ({"left": [1, 0, 0], "right": [0, 1, 1]}, None),
        ({"left": [1, None, None], "right": [None, 1, 1]}, None),
        ({"fault": [0.6, 0.9, 1]}, None),
    ],
)
def test_labels_of_one_class_are_refused_unless_other_labels_make_up_for_them(labels, refusal):
    rules = load_rules(MACHINES)
    table = torch.tensor(pd.DataFrame(labels, columns=list(rules.index), dtype=float).to_numpy())
    if refusal is None:
        require_both_classes(rules, table)
    else:
        with pytest.raises(UserError, match=refusal):
            require_both_classes(rules, table)


def test_fit_refuses_positive_labels_alone(nsai):
    write_run(WEAK, COUGHS | {"flu": [1, None] * 50})
    assert "'flu' has no negative label" in nsai("fit", "--config=run.yaml", status=1).err


def test_a_model_whose_facts_are_all_perceived_trains_and_predicts(nsai):
    facts = [{"id": name, "source": "perception"} for name in ("dog", "animal")]
    table = {"size": range(60), "dog": [0] * 40 + [1] * 20, "animal": [0] * 20 + [1] * 40}
    rules = {"facts": facts, "rules": [rule("isa", ["dog"], "animal", hard=True)]}
    write_run(
        rules,
        table,
        {"residual": True},
        {"features": ["size"]},
        callbacks=["nsai.callbacks.RuleInspector"],
        logger=True,
    )
    assert "of perceived facts (12 labelled cases)" in nsai("fit", "--config=run.yaml").out
    assert len(nsai("predict", BEST, "--input=train.csv").records) == 60


@pytest.mark.parametrize("encoder", [None, MLP])
def test_a_model_with_perception_computes_in_double_precision(encoder):
    write_run(MACHINES, {"size": range(20), "fault": [0] * 10 + [1] * 10})
    learner, data = (
        RuleLearner(MACHINES, encoder and encoder(), residual=True),
        RuleTables("train.csv", features=["size"]),
    )
    data.use(learner.rules)
    learner.build(data.describe())
    model, cases = learner.model.eval(), data.cases("train")
    single, double = model(cases)["confidences"], model.double()(cases)["confidences"]
    assert double.dtype == torch.float64
    torch.testing.assert_close(double.float(), single)

"""A rule model keeps the semantics that it was trained with."""

import shutil
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer

from nsai.datamodules import RuleTables
from nsai.lit_models import RuleLearner
from nsai.rules.settings import Semantics

FEATURES = ["heat", "kind"]
QUIET = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "enable_model_summary": False}


@pytest.fixture(autouse=True)
def first_release(own_state):
    for name in ("rules.ckpt", "python.ckpt", "rules.yaml", "pumps.csv"):
        shutil.copy(Path(__file__).parents[1] / "released/0.1.0" / name, name)


@pytest.mark.parametrize(("flags", "exact"), [([], False), (["--model.semantics.kind=exact"], True)])
def test_the_command_line_keeps_it_unless_told_otherwise(nsai, flags, exact):
    records = nsai("predict", "--ckpt_path=rules.ckpt", "--input=pumps.csv", *flags).records
    assert {record["explanation"]["exact"] for record in records} == {exact}


@pytest.mark.parametrize(("settings", "kind"), [({}, "product"), ({"semantics": Semantics()}, "exact")])
def test_so_does_a_new_learner_that_resumes_the_run(settings, kind):
    learner = RuleLearner(Path("rules.yaml"), residual=True, **settings)
    trainer = Trainer(max_epochs=3, **QUIET)
    trainer.fit(learner, datamodule=RuleTables(Path("pumps.csv"), features=FEATURES), ckpt_path="python.ckpt")
    before = torch.load("python.ckpt")["state_dict"]["model.engine.weights.logits"]
    assert not torch.equal(learner.model.engine.weights.logits, before)
    trainer.save_checkpoint("new.ckpt")
    assert RuleLearner.load_from_checkpoint("new.ckpt").model.engine.semantics.kind == kind

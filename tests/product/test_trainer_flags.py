"""Lightning's flags and callbacks, with the command line's run folders and nsai's own DataModules."""

import shlex
import shutil
import sys
from pathlib import Path

import fsspec
import pytest
import torch

only_rules = pytest.mark.parametrize("project", ["rules"], indirect=True)


@pytest.fixture
def watched(nsai, project):
    """Runs `fit`, and returns what the callback `Steps` saw of each step."""
    shutil.copy(Path(__file__).with_name("meddling.py"), "my_module.py")

    def run(*flags):
        nsai(*project.fit("--trainer.callbacks+=my_module.Steps", *flags))
        return sys.modules["my_module"].Steps.seen

    return run


def validated(nsai, project, checkpoint):
    lines = nsai("validate", *project.opening(checkpoint), "--trainer.precision=32").out.splitlines()
    return {name: float(score) for name, score, *_ in map(str.split, lines)}


def assert_scores_are_its_own(nsai, project, checkpoint):
    stored, scores = torch.load(checkpoint)["nsai"]["scores"], validated(nsai, project, checkpoint)
    assert scores
    assert {name: stored[name] for name in scores} == pytest.approx(scores, abs=1e-4)


def test_the_best_checkpoint_holds_the_averaged_weights_that_were_scored(nsai, project):
    nsai(*project.fit("--trainer.max_epochs=1", "--trainer.callbacks+=EMAWeightAveraging"))
    assert_scores_are_its_own(nsai, project, project.run / "checkpoints/best.ckpt")


def test_the_best_checkpoint_may_be_from_the_middle_of_an_epoch(nsai, project):
    nsai(*project.fit("--trainer.max_epochs=1", "--trainer.limit_train_batches=2", "--trainer.val_check_interval=1"))
    assert_scores_are_its_own(nsai, project, project.run / "checkpoints/best.ckpt")


def test_a_dry_run_leaves_nothing_and_blames_nothing(nsai, project, caplog):
    outcome = nsai(*project.fit("--trainer.fast_dev_run=true"))
    assert "COLLAPSED" not in outcome.err + caplog.text
    assert not Path("runs").exists()


def test_overfit_batches_repeats_one_batch(watched):
    steps = watched("--trainer.overfit_batches=1", "--trainer.check_val_every_n_epoch=9")
    assert len(steps) == 3
    assert steps[0].examples == steps[1].examples == steps[2].examples


def test_the_batch_size_finder_finds_a_size_or_is_refused(nsai, project, request):
    finder = "--trainer.callbacks+=BatchSizeFinder", "--trainer.callbacks.max_trials=1", "--trainer.max_epochs=1"
    if project.method == "fewshot":
        assert "batch_size" in nsai(*project.fit(*finder), status=1).err
        assert not project.run.exists()
    else:
        steps = request.getfixturevalue("watched")(*finder, "--trainer.limit_train_batches=2")
        assert len(steps[-1].examples) <= 4


def test_an_optimizer_and_a_scheduler_replace_the_learners_own(watched):
    optimizer = "--optimizer=SGD", "--optimizer.lr=0.01"
    scheduler = "--lr_scheduler=StepLR", "--lr_scheduler.step_size=1", "--lr_scheduler.gamma=0.5"
    steps = watched(*optimizer, *scheduler, "--trainer.limit_train_batches=1", "--trainer.check_val_every_n_epoch=9")
    assert [(step.optimizer, step.rate) for step in steps] == [("SGD", 0.01), ("SGD", 0.005), ("SGD", 0.0025)]


@only_rules
def test_a_one_cycle_schedule_moves_at_each_step(watched):
    flags = "--lr_scheduler=OneCycleLR", "--lr_scheduler.max_lr=0.1", "--lr_scheduler.total_steps=10"
    rates = [step.rate for step in watched("--optimizer=Adam", *flags, "--trainer.max_steps=10")]
    assert rates[0] < max(rates) == pytest.approx(0.1)
    assert rates[-1] < 1e-5


def test_ddp_on_one_device_trains_as_without_it(nsai, project, unbroken):
    nsai(*project.fit("--trainer.strategy=ddp"), process=True)
    alone, with_ddp = (torch.load(run / "checkpoints/last.ckpt") for run in (unbroken, project.run))
    assert with_ddp["global_step"] == alone["global_step"]
    assert with_ddp["nsai"]["scores"] == pytest.approx(alone["nsai"]["scores"], abs=0.05)


@only_rules
def test_a_run_with_stochastic_weight_averaging_resumes(nsai, project):
    averaging = "--trainer.callbacks+=StochasticWeightAveraging", "--trainer.callbacks.swa_lrs=0.01"
    nsai(*project.fit(*averaging))
    nsai("fit", f"--ckpt_path={project.run}/checkpoints/last.ckpt", "--trainer.max_epochs=5")
    first, second = (torch.load(path)["global_step"] for path in sorted(Path("runs").glob("*/checkpoints/last.ckpt")))
    assert second > first > 0


@only_rules
def test_a_users_own_best_checkpoint_is_left_alone(nsai, project):
    own = "--trainer.callbacks+=ModelCheckpoint", "--trainer.callbacks.filename=best"
    nsai(*project.fit(*own, "--trainer.callbacks.monitor=step", "--trainer.callbacks.mode=min"))
    assert [torch.load(path)["epoch"] for path in project.run.rglob("best*.ckpt")] == [0]


@only_rules
def test_a_run_folder_may_be_a_url(nsai, project, tmp_path):
    root = f"memory://{tmp_path.name}"
    printed = nsai(*project.fit(f"--trainer.default_root_dir={root}")).out
    nsai(*shlex.split(next(line for line in printed.splitlines() if "nsai test" in line))[1:])
    written = {Path(name).name for name in fsspec.filesystem("memory").find(root)}
    assert {"config.yaml", "best.ckpt", "last.ckpt", "test_metrics.json"} <= written
    assert any(name.startswith("events.out") for name in written)
    assert not list(Path().iterdir())

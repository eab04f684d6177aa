import json
import shlex
from pathlib import Path

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nsai.cli.new_run import NewRun

QUICK = ["--config", "abduction/digits_sum", "--trainer.max_epochs=1", "--trainer.limit_train_batches=3"]
BEST, LAST = "runs/digits_sum-1/checkpoints/best.ckpt", "runs/digits_sum-1/checkpoints/last.ckpt"


def weights(path):
    return torch.load(path)["state_dict"]


def test_the_quick_start_learns_digits_and_its_next_commands_work(nsai):
    fit = nsai("fit", "--config", "abduction/digits_sum", fresh=True)
    assert "Validation accuracy" in fit.out
    assert "warn" not in fit.err.lower()
    command = next(line for line in fit.out.splitlines() if "nsai test" in line)
    nsai(*shlex.split(command)[1:])
    scores = json.loads(Path("runs/digits_sum-1/test_metrics.json").read_text())
    assert scores["test/symbol_accuracy"] >= 0.96
    assert 0.92 <= scores["test/accuracy"] <= scores["test/corrected_accuracy"]
    assert scores["test/shortcut_accuracy"] < 0.2
    assert all(0 <= score <= 1 for name, score in scores.items() if name.startswith("test/"))

    board = EventAccumulator("runs/digits_sum-1").Reload()
    assert {"train/loss", "train/flip_rate", "train/unexplained", "val/accuracy"} <= set(board.Tags()["scalars"])
    assert {"abduction/confusion", "abduction/corrections"} <= set(board.Tags()["images"])
    flips = [event.value for event in board.Scalars("train/flip_rate")]
    assert flips[0] > flips[-1]


def test_runs_get_folders_of_their_own_and_a_seed_repeats(nsai):
    for seed in (3, 3, 4):
        nsai("fit", *QUICK, f"--seed_everything={seed}", "--trainer.default_root_dir=out")
    first, again, other = (weights(f"out/digits_sum-{n}/checkpoints/last.ckpt") for n in (1, 2, 3))
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert not torch.equal(first["frequencies"], other["frequencies"])
    assert yaml.safe_load(Path("out/digits_sum-3/config.yaml").read_text())["seed_everything"] == 4


def test_checkpoint_is_beneath_config_which_is_beneath_flags(nsai):
    nsai("fit", *QUICK, "--model.lr=0.5", "--model.warmup=0.5", "--model.weight_decay=0.5", "--data.seed=5")
    Path("more.yaml").write_text("model: {init_args: {warmup: 0.25, weight_decay: 0.25}}")
    printed = nsai(
        "validate", "--model.weight_decay=0.125", "--config=more.yaml", f"--ckpt_path={BEST}", "--print_config"
    )
    config = yaml.safe_load(printed.out)
    assert [config["model"]["init_args"][key] for key in ("lr", "warmup", "weight_decay")] == [0.5, 0.25, 0.125]
    assert config["data"]["init_args"]["seed"] == 5
    assert config["trainer"]["limit_train_batches"] is None


def test_own_python_is_imported_only_when_asked_for(nsai, project, trained):
    refusal = nsai("test", *trained[2:], status=1, process=True).err
    assert "knowledge.Knowledge" in refusal
    nsai(*shlex.split(refusal.splitlines()[-1])[1:], process=True)
    assert Path("runs/sums-1/test_metrics.json").exists()


@pytest.mark.parametrize("named", ["planted.Net", {"class_path": "planted.Net"}])
def test_a_checkpoint_cannot_import_code(nsai, named):
    nsai("fit", *QUICK)
    Path("planted.py").write_text("open('imported', 'w')")
    checkpoint = torch.load(BEST)
    checkpoint["nsai"]["config"]["model"]["init_args"]["network"] = named
    torch.save(checkpoint, BEST)
    assert "planted.Net" in nsai("validate", "--ckpt_path", BEST, status=1).err
    assert not Path("imported").exists()


def test_flags_apply_to_a_resumed_run(nsai):
    nsai("fit", *QUICK)
    assert "already finished" in nsai("fit", "--ckpt_path", LAST, status=1).err
    nsai("fit", "--ckpt_path", LAST, "--trainer.max_epochs=2", "--model.lr=1e-30", "--model.muon_lr=1e-30")
    name, later = "reader.networks.0.1.weight", "runs/digits_sum-2/checkpoints/best.ckpt"
    assert torch.equal(weights(LAST)[name], weights(later)[name])
    assert torch.load(later)["epoch"] == 1


def test_best_is_the_epoch_with_the_highest_score(nsai):
    Path("spoiler.py").write_text(
        "from lightning.pytorch import Callback\n"
        "class Spoil(Callback):\n"
        "    def on_train_batch_end(self, trainer, model, *_):\n"
        "        if trainer.current_epoch == 2:\n"
        "            for parameter in model.parameters():\n"
        "                parameter.data.zero_()\n"
    )
    nsai(
        "fit",
        *QUICK,
        "--trainer.max_epochs=3",
        "--trainer.limit_train_batches=40",
        "--trainer.callbacks+=spoiler.Spoil",
    )
    assert (torch.load(BEST)["epoch"], torch.load(LAST)["epoch"]) == (1, 2)


def test_a_diverged_run_stops_and_saves_nothing(nsai):
    assert "diverged" in nsai("fit", *QUICK, "--model.lr=1e38", "--model.muon_lr=1e38", status=1).err
    assert not Path(BEST).exists()
    assert Path("runs/digits_sum-1/config.yaml").exists()


@pytest.mark.parametrize(("flags", "ending"), [([], "best.ckpt"), (["--data.test=null"], "--data.test PATH")])
def test_the_printed_test_command_asks_for_test_data_if_the_run_has_none(nsai, project, flags, ending):
    printed = nsai("fit", "--config", project / "sums.yaml", "--trainer.max_steps=1", *flags).out
    command = next(line for line in printed.splitlines() if "nsai test" in line)
    assert command.endswith(ending)
    nsai(*shlex.split(command.replace("PATH", str(project / "test.csv")))[1:])


def test_edited_knowledge_takes_effect_at_once(nsai, project, trained):
    def predictions():
        return [
            r["prediction"] for r in nsai("predict", *trained, "--input", project / "test.csv", process=True).records
        ]

    before = predictions()
    (project / "knowledge.py").write_text((project / "knowledge.py").read_text().replace("sum(", "100 + sum("))
    assert predictions() == [100 + result for result in before]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fitt"], "Did you mean 'fit'"),
        (["fit"], "needs --config"),
        (["fit", "--config", "abduction/digit_sum"], "Did you mean 'abduction/digits_sum'"),
        (["fit", *QUICK, "--model.lrr=1"], "'lrr' is not accepted. See the options with --print_config.\n"),
        (["fit", *QUICK, "--lrr=1"], "--lrr=1. See the options with --print_config.\n"),
        (["predict", "--config", "fewshot/folder"], "nsai: `nsai predict` needs --input.\n"),
        (["fit", "--config", "fewshot/folder", "--data.support=none"], "is not a folder"),
        (["fit", *QUICK, "--model.teacher.alpha=2"], "alpha must be between 0 and 1"),
        (["fit", *QUICK, "--model.network=nsai.networks.LeNet"], "cannot take inputs of shape [1, 8, 8]"),
        (["fit", *QUICK, "--model.knowledge=nowhere.Rule"], "nowhere"),
        (["fit", *QUICK, "--model.separate_slots=[3]"], "between 1 and 2"),
        (["fit", *QUICK, "--trainer.val_check_interval=100"], "val_check_interval"),
        (["fit", *QUICK, "--trainer.precision=bf16-true"], "Use bf16-mixed"),
        (["fit", *QUICK, "--trainer.precision=64"], "cannot be 64"),
        (["fit", *QUICK, "--trainer.accumulate_grad_batches=0"], "at least 1"),
        (["fit", *QUICK, "--trainer.max_epochs=0"], "Nothing was trained"),
        (["fit", *QUICK, "--trainer.accelerator=tpu"], "trainer: "),
        (["fit", *QUICK, "--seed_everything=-1"], "not in bounds"),
        (["fit", "--config", "rules/custom"], "rules.yaml: No such file"),
        (["fit", "--config", "abduction/hwf"], "Get it from https://drive.google.com"),
        (["fit", "--config", "broken.yaml"], "broken.yaml, line 2"),
        (["test", "--config", "abduction/digits_sum"], "needs trained weights"),
        (["test", "--ckpt_path", "none.ckpt"], "does not exist"),
        (["test", "--ckpt_path", "broken.yaml"], "is damaged"),
    ],
)
def test_a_mistake_gets_a_short_message(nsai, arguments, message):
    Path("broken.yaml").write_text("model:\n\tlr: 1\n")
    error = nsai(*arguments, status=1).err
    assert message in error
    assert len(error.splitlines()) <= 6
    assert not list(Path().glob("runs/*"))


def test_a_runs_config_gives_untyped_arguments_back_as_they_were(nsai):
    Path("mine.py").write_text(
        "from nsai.abduction.tasks import DigitSum\n"
        "class Mine(DigitSum):\n"
        "    def __init__(self, words=None, table=None, default={9: 1}): print('given', words, table, default)\n"
    )
    arguments = '{words: ["1", "010", "no", "null", "1e3", 2, "😀"], table: {9: "1"}}'
    config = f"model: {{init_args: {{knowledge: {{class_path: mine.Mine, init_args: {arguments}}}}}}}"
    Path("mine.yaml").write_text(config, encoding="utf-8")
    given = "given ['1', '010', 'no', 'null', '1e3', 2, '😀'] {9: '1'} {9: 1}"
    assert given in nsai("fit", *QUICK, "--config=mine.yaml").out
    for vouching in ("--config=runs/digits_sum-1/config.yaml", "--model.knowledge=mine.Mine"):
        assert given in nsai("validate", vouching, "--ckpt_path", BEST).out


def test_a_finished_run_names_the_limit_that_ended_it(nsai):
    nsai("fit", *QUICK, "--trainer.max_steps=2")
    assert "raise --trainer.max_steps" in nsai("fit", "--ckpt_path", LAST, "--trainer.max_epochs=5", status=1).err


def test_a_callback_that_a_flag_adds_again_is_there_once(nsai):
    nsai("fit", *QUICK, added := "--trainer.callbacks+=nsai.callbacks.EmaPseudoLabels")
    config = yaml.safe_load(nsai("fit", "--ckpt_path", LAST, added, "--print_config").out)
    names = [callback["class_path"].rpartition(".")[2] for callback in config["trainer"]["callbacks"]]
    assert names == ["AbductionInspector", "ShortcutCheck", "EmaPseudoLabels"]


def test_a_failed_run_keeps_any_checkpoint_that_another_process_saved(tmp_path):
    run = NewRun(tmp_path, "spawned", {}, writes=True)
    (best := run.checkpoints / "best.ckpt").parent.mkdir()
    best.write_bytes(b"weights")
    assert str(run.folder) in run.abandon()
    assert best.read_bytes() == b"weights"

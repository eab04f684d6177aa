"""How flags and configs are read, written back and refused."""

from pathlib import Path

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Trainer

from nsai.cli.parser import Parser
from nsai.cli.settings import as_text, read_value
from nsai.cli.stopping import as_reported
from nsai.errors import UserError

FIT = ["fit", "--config=abduction/digits_sum"]


def options(
    count: int = 0,
    rate: float = 0.0,
    switch: bool = True,
    name: str = "",
    names: list[str] | None = None,
    sizes: list[int] | None = None,
    anything=None,
): ...


def parse(*arguments):
    parser = Parser()
    parser.add_argument("--config", action="config")
    parser.add_function_arguments(options)
    return parser.parse_args(list(arguments))


@pytest.mark.parametrize(
    ("name", "written", "value"),
    [
        ("count", "010", 10),
        ("rate", "1e-3", 0.001),
        ("switch", "no", False),
        ("name", "no", "no"),
        ("names", "[no,'007',1_000,12:30]", ["no", "007", "1_000", "12:30"]),
        ("sizes", "[010, 08]", [10, 8]),
        ("anything", "no", "no"),
        ("anything", "{<<: [{a: 010}, {a: 1, b: on}], c: !!str 007}", {"a": 10, "b": "on", "c": "007"}),
    ],
)
def test_a_flag_reads_as_a_config_does(name, written, value):
    Path("config.yaml").write_text(f"{name}: {written}")
    assert parse(f"--{name}", written)[name] == parse("--config=config.yaml")[name] == value


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--names=[no,007]", "names: expected a list in which each item is text, .* Put quotes around"),
        ("--names=a,b", "names: .* Write a list in brackets"),
        ("--rate=0,5", "rate: expected a number, not '0,5'. Write decimals with a point."),
        ("--anything={a: 1, a: 2}", "'a' stands twice"),
    ],
)
def test_a_wrong_value_is_refused_with_advice(flag, message):
    with pytest.raises(UserError, match=message):
        parse(flag)


@pytest.mark.parametrize("text", ["{epoch}", "{epoch}-{step}", "answer:"])
def test_text_that_looks_like_a_mapping_stays_text(text):
    assert parse(f"--anything={text}").anything == text


@given(st.lists(st.text("01.e-_:+ ", max_size=4) | st.sampled_from(["no", "tRUE", "Null", "~", "<<", ".Inf", "1e3"])))
def test_written_text_reads_back_as_text_in_both_versions_of_yaml(words):
    written = as_text({"words": words})
    assert read_value(written) == yaml.safe_load(written) == {"words": words}


@pytest.mark.parametrize(
    ("callback", "flag", "device"),
    [("StochasticWeightAveraging", "swa_lrs=0.1", "cpu"), ("EMAWeightAveraging", "decay=0.9", None)],
)
def test_a_device_is_written_by_its_name_and_read_back(callback, flag, device):
    parser = Parser()
    parser.add_argument("--config", action="config")
    parser.add_class_arguments(Trainer, "trainer")
    settings = parser.parse_args([f"--trainer.callbacks+={callback}", f"--trainer.callbacks.{flag}"])
    written = parser.dump(settings, skip_unset=False)
    assert yaml.safe_load(written)["trainer"]["callbacks"][0]["init_args"]["device"] == device
    Path("config.yaml").write_text(written)
    [again] = parser.parse_args(["--config=config.yaml"]).trainer.callbacks
    assert again.init_args.device == (device and torch.device(device))


def test_a_url_reaches_the_trainer_unchanged():
    parser = Parser()
    parser.add_argument("--config", action="config")
    parser.add_class_arguments(Trainer, "trainer")
    Path("config.yaml").write_text("trainer: {default_root_dir: memory://runs}")
    for argument in ("--trainer.default_root_dir=memory://runs", "--config=config.yaml"):
        trainer = parser.instantiate(parser.parse_args([argument, "--trainer.logger=false"])).trainer
        assert trainer.default_root_dir == "memory://runs"


def test_a_config_can_be_printed_with_comments(nsai):
    printed = nsai(*FIT, "--model.lr=1e-4", "--print_config=comments").out
    assert "\n  # " in printed
    assert yaml.safe_load(printed)["model"]["init_args"]["lr"] == 0.0001


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("model: {init_args: {teacher: {inference: x}}}", "model.teacher.inference: expected 'soft' or 'hard'"),
        ("model: {init_args: {knowledge: nowhere.Rule}}", "model.knowledge: No module named 'nowhere'. Put the module"),
        ("model: {init_args: {knowledge: mine.py}}", "model.knowledge: mine.py is a file. Name a class as module."),
        ("model: {class_path: AbductiveLearner, lr: 1}", "model: 'lr' stands beside `class_path`."),
        ("trainer: {callbacks: [{class_path: Timer, init_args: {verbose: 3}}]}", "trainer.callbacks.verbose: expected"),
        ("trainer: 3", "`trainer:` must hold settings"),
    ],
)
def test_a_wrong_setting_is_named_in_one_line(nsai, config, message):
    Path("mine.yaml").write_text(config)
    [line] = nsai(*FIT, "--config=mine.yaml", status=1).err.splitlines()
    assert line.startswith(f"nsai: mine.yaml: {message}")


@pytest.mark.parametrize(
    ("flag", "source", "kind"),
    [("--model.knowledge", "int('a')", ValueError), ("--trainer.callbacks+", "1 / 0", ZeroDivisionError)],
)
def test_a_fault_in_the_users_module_keeps_its_traceback(nsai, flag, source, kind):
    Path("faulty.py").write_text(source)
    with pytest.raises(kind) as raised:
        nsai(*FIT, f"{flag}=faulty.Mine")
    assert raised.traceback[-1].path.name == "faulty.py"


def test_an_error_of_lightnings_is_a_fault_if_the_users_code_called_it():
    with pytest.raises(ValueError, match="invalid accelerator") as raised:
        Trainer(accelerator="abacus")
    error = raised.value
    assert as_reported(error) is error
    without_this_test = error.__traceback__.tb_next
    assert isinstance(as_reported(error.with_traceback(without_this_test)), UserError)


@pytest.mark.parametrize("limit", ["1", "1.0"])
def test_one_batch_is_not_taken_for_all_batches(nsai, monkeypatch, limit):
    monkeypatch.setitem(Trainer.__init__.__annotations__, "limit_val_batches", float | int | None)  # as imports can
    printed = nsai("fit", "--config=abduction/digits_sum", f"--trainer.limit_val_batches={limit}", "--print_config")
    assert f"limit_val_batches: {limit}\n" in printed.out


def test_a_flag_replaces_a_templates_class_whose_module_does_not_exist(nsai):
    knowledge = "nsai.abduction.tasks.Addition"
    assert knowledge in nsai("fit", "--config=abduction/custom", "--model.knowledge", knowledge, "--print_config").out

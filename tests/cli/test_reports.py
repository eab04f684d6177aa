import itertools
import logging
import re

import pytest
import torch

from nsai.errors import out_of_memory
from nsai.io import progress
from nsai.lit_models import AbductiveLearner

FIT = "fit", "--config=abduction/digits_sum", "--trainer.max_epochs=1", "--trainer.limit_train_batches=2"


def use_clock(monkeypatch, seconds_per_look):
    monkeypatch.setattr(progress, "monotonic", itertools.count(step=seconds_per_look).__next__)


def test_redirected_output_has_plain_lines_of_progress(nsai, monkeypatch):
    use_clock(monkeypatch, 100)
    fit = nsai(*FIT, "--trainer.accelerator=cpu", "--trainer.precision=bf16-mixed")
    assert fit.err.count("Device: cpu. Precision: bf16-mixed.\n") == 1
    assert "Training: epoch 1 of 1, batch 2 of 2" in fit.err
    assert "Validating: batch 1 of" in fit.err
    assert fit.err.replace("\n", "").isprintable()
    test = "test", "--ckpt_path=runs/digits_sum-1/checkpoints/best.ckpt", "--trainer.limit_test_batches=1"
    assert "Testing: batch 1 of 1" in nsai(*test).err
    assert not re.search(r"\[\d+:\d\d:\d\d]", nsai(*test, "--trainer.enable_progress_bar=false").err)


@pytest.mark.parametrize(("items", "lines"), [(4, range(1)), (20, range(2, 5)), (3600, range(60, 150))])
def test_lines_come_at_a_modest_rate(monkeypatch, caplog, items, lines):
    now = 0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    caplog.set_level(logging.INFO, progress.log.name)
    for _ in progress.with_progress(range(items), "Working", items):
        now += 1
    assert len(caplog.messages) in lines
    assert caplog.messages[:1] in ([], [f"Working: 5 of {items:,} [0:00:05]"])


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("hook", "failure", "advice"),
    [
        (
            "training_step",
            lambda *_: torch.empty(2**60, dtype=torch.uint8),
            "in training. Lower --data.batch_size (now 8)",
        ),
        (
            "validation_step",
            raising(torch.OutOfMemoryError("CUDA out of memory.")),
            "in evaluation. Lower --data.batch",
        ),
        ("on_fit_start", lambda *_: bytearray(2**60), "while preparing the data"),
    ],
)
def test_running_out_of_memory_names_what_to_lower(nsai, monkeypatch, hook, failure, advice):
    monkeypatch.setattr(AbductiveLearner, hook, failure)
    last_line = nsai(*FIT, "--data.batch_size=8", status=1).err.splitlines()[-1]
    assert last_line.startswith("nsai: Memory ran out.")
    assert advice in last_line


def test_other_errors_are_not_blamed_on_memory():
    assert out_of_memory(RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"))
    assert not out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered"))
    assert not out_of_memory(ValueError("The cell 'out of memory' is not a number."))

"""The effect of each callback that Lightning ships, on every method."""

import inspect
import json
import re
from pathlib import Path

import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import Logger
from torch.optim.swa_utils import get_swa_avg_fn

from nsai.fewshot import ImageSet
from tests.tiny_tasks import make_learner, make_trainer, weights_of

WITHOUT_VALIDATION = {"limit_val_batches": 0}


class Recorder(Logger):
    name = version = "recorder"

    def __init__(self):
        super().__init__()
        self.values = {}

    def log_metrics(self, metrics, step=None):
        for name, value in metrics.items():
            self.values.setdefault(name, []).append(value)

    def log_hyperparams(self, *_, **__):
        pass


def watcher(hook, look):
    """Return a list, and a callback that adds ``look(trainer, model)`` to it at each call of a hook."""
    seen = []
    return seen, LambdaCallback(**{hook: lambda trainer, model, *_, **__: seen.append(look(trainer, model))})


def weights_after(hook):
    return watcher(hook, lambda _, model: weights_of(model))


def rates_of_steps():
    return watcher("on_before_optimizer_step", lambda trainer, _: [g["lr"] for g in trainer.optimizers[0].param_groups])


def mean_of(snapshots):
    return {name: torch.stack([one[name] for one in snapshots]).mean(0) for name in snapshots[0]}


def reopened(path, method, tiny):
    """Return a new learner that has only what the checkpoint holds."""
    model = make_learner(method, tiny)
    model.restore(torch.load(path))
    return model


def test_every_callback_of_lightning_has_a_test():
    bases = {"Callback", "Checkpoint", "ProgressBar", "BaseFinetuning"}  # they do nothing by themselves
    named = set(re.findall(r"callbacks\.(\w+)", Path(__file__).read_text()))
    assert set(callbacks.__all__) - bases <= named


def test_an_exponential_average_is_validated_and_saved(method, model, data, tiny):
    steps, after_steps = weights_after("on_train_batch_end")
    validated, in_validation = weights_after("on_validation_batch_end")
    saving = callbacks.ModelCheckpoint(".")
    averaging = callbacks.EMAWeightAveraging(decay=0.75)
    make_trainer(after_steps, in_validation, averaging, saving, enable_checkpointing=True).fit(model, data)
    average = steps[0]
    for step in steps[1:]:
        average = {name: 0.75 * average[name] + 0.25 * step[name] for name in step}
    torch.testing.assert_close(validated[-1], average)
    torch.testing.assert_close(weights_of(reopened(saving.best_model_path, method, tiny)), average)


def test_a_plain_average_of_the_steps_ends_as_the_model(model, data):
    steps, after_steps = weights_after("on_train_batch_end")
    averaging = callbacks.WeightAveraging(avg_fn=get_swa_avg_fn())
    make_trainer(after_steps, averaging, max_epochs=1, **WITHOUT_VALIDATION).fit(model, data)
    torch.testing.assert_close(weights_of(model), mean_of(steps))


def test_stochastic_weight_averaging_covers_every_parameter(model, data):
    epochs, before_epochs = weights_after("on_train_epoch_start")
    rates, before_steps = rates_of_steps()
    averaging = callbacks.StochasticWeightAveraging(0.02, swa_epoch_start=2, annealing_epochs=1, device="cpu")
    make_trainer(before_epochs, before_steps, averaging, max_epochs=3, **WITHOUT_VALIDATION).fit(model, data)
    torch.testing.assert_close(weights_of(model), mean_of(epochs[1:3]))
    assert rates[-1] == pytest.approx([0.02] * len(rates[-1]))


def test_the_rate_that_is_found_is_the_peak_rate_of_the_run(model, data):
    rates, before_steps = rates_of_steps()
    finder = callbacks.LearningRateFinder(min_lr=1e-4, max_lr=1e-2, num_training_steps=14, early_stop_threshold=None)
    make_trainer(finder, before_steps, max_epochs=4, **WITHOUT_VALIDATION).fit(model, data)
    assert 1e-4 < model.lr < 1e-2
    assert max(rate for rate, *_ in rates[-16:]) == pytest.approx(model.lr, rel=0.01)


def test_the_rates_that_are_logged_are_those_of_the_steps(model, data):
    rates, before_steps = rates_of_steps()
    logger = Recorder()
    monitor = callbacks.LearningRateMonitor()
    make_trainer(monitor, before_steps, logger=logger, log_every_n_steps=1, **WITHOUT_VALIDATION).fit(model, data)
    logged = [values for name, values in logger.values.items() if name.startswith("lr-")]
    assert [list(step) for step in zip(*logged, strict=True)] == rates


def test_the_batch_size_that_is_found_is_used(method, model, data):
    data.batch_size = 1
    trainer = make_trainer(callbacks.BatchSizeFinder(init_val=2, max_trials=1, steps_per_trial=1), max_epochs=1)
    trainer.fit(model, data)
    assert data.batch_size > 1
    if method != "fewshot":  # a step of that takes one episode, and the batch size is that of evaluation
        assert trainer.global_step == -(-len(data.datasets["train"]) // data.batch_size)


@pytest.mark.parametrize("method", ["abduction", "rules", "fewshot"])
def test_a_backbone_stays_frozen_until_its_epoch(model, data):
    backbones, after_epochs = watcher("on_train_epoch_end", lambda _, model: model.backbone[1].weight.detach().clone())
    start = model.backbone[1].weight.detach().clone()
    finetuning = callbacks.BackboneFinetuning(unfreeze_backbone_at_epoch=1)
    make_trainer(finetuning, after_epochs, max_epochs=3, **WITHOUT_VALIDATION).fit(model, data)
    assert torch.equal(backbones[0], start)
    assert not torch.equal(backbones[1], start)


@pytest.mark.parametrize("method", ["abduction", "rules", "fewshot"])
def test_pruned_weights_are_zero_in_the_checkpoint(method, model, data, tiny):
    pruning = callbacks.ModelPruning("l1_unstructured", [(model.backbone[1], "weight")], amount=0.5)
    trainer = make_trainer(pruning, max_epochs=1)
    trainer.fit(model, data)
    trainer.save_checkpoint("pruned.ckpt")
    assert (reopened("pruned.ckpt", method, tiny).backbone[1].weight == 0).float().mean() == 0.5


def test_pruning_finds_the_layers_by_itself(model, data):
    make_trainer(callbacks.ModelPruning("l1_unstructured", amount=0.5), max_epochs=1).fit(model, data)
    weights = torch.cat([value.flatten() for name, value in model.named_parameters() if name.endswith(".weight")])
    assert (weights == 0).float().mean() > 0.3


def test_gradients_accumulate_as_scheduled(model, data):
    trainer = make_trainer(callbacks.GradientAccumulationScheduler({1: 4}), **WITHOUT_VALIDATION)
    trainer.fit(model, data)
    assert trainer.global_step == 4 + 1


def test_early_stopping_ends_the_run(model, data):
    trainer = make_trainer(callbacks.EarlyStopping(model.monitor, min_delta=100, patience=1, mode="max"), max_epochs=9)
    trainer.fit(model, data)
    assert trainer.current_epoch == 2


def test_a_timer_ends_the_run(model, data):
    trainer = make_trainer(callbacks.Timer("00:00:00:00", interval="epoch"), max_epochs=9, **WITHOUT_VALIDATION)
    trainer.fit(model, data)
    assert trainer.global_step <= 4


def test_an_error_leaves_a_checkpoint_of_that_step(method, model, data, tiny):
    failing = LambdaCallback(on_train_batch_end=lambda trainer, *_: 1 / (3 - trainer.global_step))
    with pytest.raises(ZeroDivisionError):
        make_trainer(callbacks.OnExceptionCheckpoint("."), failing, enable_checkpointing=True).fit(model, data)
    torch.testing.assert_close(weights_of(reopened("on_exception.ckpt", method, tiny)), weights_of(model))


def test_a_spike_in_the_loss_is_detected(model, data):
    class Spike(callbacks.Callback):
        def on_train_batch_end(self, trainer, model, outputs, batch, index):
            outputs["loss"] = outputs["loss"] + 1000 * (index == 3)

    detection = callbacks.SpikeDetection(window=2, warmup=2, atol=100, exclude_batches_path="spikes/skip.json")
    with pytest.raises(RuntimeError, match="spike"):
        make_trainer(Spike(), detection, **WITHOUT_VALIDATION).fit(model, data)
    assert json.loads(Path("spikes/skip.json").read_text()) == [2, 3]


def test_a_prediction_writer_gets_every_record(model, data):
    class Writer(callbacks.BasePredictionWriter):
        def write_on_epoch_end(self, trainer, model, predictions, batch_indices):
            self.ids = [record["id"] for batch in predictions for record in batch]

    trainer = make_trainer(writer := Writer("epoch"), max_epochs=1)
    trainer.fit(model, data)
    if hasattr(model, "gallery"):
        model.enrol(ImageSet(torch.rand(2, 1, 2, 2), torch.arange(2), ["a", "b"]))
    trainer.predict(model, data)
    assert writer.ids == list(range(1, len(data.datasets["predict"]) + 1))


@pytest.mark.parametrize("summary", [callbacks.ModelSummary, callbacks.RichModelSummary])
def test_a_summary_counts_the_built_layers(model, data, summary):
    class Counting(summary):
        def summarize(self, *arguments, **options):
            super().summarize(*arguments, **options)
            self.trained = inspect.signature(summary.summarize).bind(*arguments, **options).arguments
            self.trained = self.trained["trainable_parameters"]

    make_trainer(counting := Counting(), max_steps=1, enable_model_summary=True, **WITHOUT_VALIDATION).fit(model, data)
    assert counting.trained == sum(value.numel() for value in weights_of(model).values()) > 0


@pytest.mark.parametrize("bar", [callbacks.TQDMProgressBar, callbacks.RichProgressBar])
def test_a_progress_bar_counts_the_batches(model, data, bar, capsys):
    make_trainer(bar(), max_epochs=1, enable_progress_bar=True, **WITHOUT_VALIDATION).fit(model, data)
    assert "4/4" in capsys.readouterr().out


def test_device_statistics_and_throughput_are_logged(model, data):
    logger = Recorder()
    monitors = callbacks.DeviceStatsMonitor(), callbacks.ThroughputMonitor(lambda batch: 10, window_size=2)
    make_trainer(*monitors, logger=logger, log_every_n_steps=1, max_epochs=1, **WITHOUT_VALIDATION).fit(model, data)
    assert logger.values["train/samples"][-1] == 40
    assert any("cpu_vm_percent" in name for name in logger.values)


def test_a_lambda_callback_sees_each_loss(model, data):
    losses = []
    keeping = callbacks.LambdaCallback(on_train_batch_end=lambda _, __, outputs, *___: losses.append(outputs["loss"]))
    trainer = make_trainer(keeping, max_epochs=1, **WITHOUT_VALIDATION)
    trainer.fit(model, data)
    assert trainer.callback_metrics["train/epoch_loss"] == pytest.approx(sum(losses) / 4)

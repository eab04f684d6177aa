"""What a run says on standard error: its device, its progress, and what to lower if its memory runs out."""

import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.utilities import rank_zero_only
from rich.console import Console

from nsai.callbacks.counts import logged_counts
from nsai.cli import console
from nsai.errors import out_of_memory
from nsai.io import progress

log = logging.getLogger(__name__)

# The settings that memory grows with. A run is told of those that its own classes have.
_OF_THE_DATA = ("data.size", "data.image_size", "data.formulas")
_OF_A_TRAINING_STEP = ("data.batch_size", "data.episode", "data.train_way", "data.train_shot", "data.train_queries")
_OF_A_SEARCH = ("model.search.trees", "model.search.beams")


def reporting_callbacks(settings: Mapping[str, Any], given: list[Callback], with_progress: bool) -> list[Callback]:
    """Choose the callbacks that report on a run, and turn the progress lines of its data on or off.

    Args:
        settings: The run's whole config.
        given: The user's own callbacks, which may include a progress bar.
        with_progress: Lightning's ``enable_progress_bar``.
    """
    is_silent = not with_progress or getattr(rank_zero_only, "rank", 0) > 0
    progress.log.setLevel(logging.WARNING if is_silent else logging.NOTSET)
    callbacks = [DeviceLine(), MemoryAdvice(settings)]
    if with_progress and not any(isinstance(callback, ProgressBar) for callback in given):
        callbacks.append(console.ProgressBar() if Console(stderr=True).is_interactive else ProgressLines())
    return callbacks


class DeviceLine(Callback):
    """Says which device and precision a run uses, both of which may have been chosen for it."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not trainer.is_global_zero:
            return
        device = trainer.strategy.root_device
        name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type
        others = f", one of {trainer.world_size}" if trainer.world_size > 1 else ""
        precision = "float32" if trainer.precision == "32-true" else trainer.precision
        log.info(f"Device: {name}{others}. Precision: {precision}.")


class MemoryAdvice(Callback):
    """If memory runs out, adds a note to the error that names the settings to lower. `nsai.cli.main` prints it.

    Args:
        settings: The run's whole config.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._values = dict(_by_flag(settings))
        if self._values.get("data.image", "") is None:  # a table with no column of images
            self._values.pop("data.image_size", None)
        self._has_started = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._has_started = True

    on_validation_start = on_test_start = on_predict_start = on_train_start

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if not out_of_memory(exception):
            return
        if not self._has_started:
            phase, names = "while preparing the data and the model", [*_OF_THE_DATA]
        elif trainer.training:
            phase, names = "in training", [*_OF_A_TRAINING_STEP, *_OF_THE_DATA]
        else:
            batch_size = "data.eval_batch_size" if "data.eval_batch_size" in self._values else "data.batch_size"
            phase = "in prediction" if trainer.predicting else "in evaluation"
            names = [batch_size, *_OF_A_SEARCH, *_OF_THE_DATA]
        flags = [self._flag(name) for name in names if name in self._values]
        remedy = f"Lower {' or '.join(flags)}." if flags else "Use less data, smaller batches or a smaller model."
        exception.add_note(f"It happened {phase}. {remedy}")

    def _flag(self, name: str) -> str:
        value = self._values[name]
        return f"--{name}" if value is None else f"--{name} (now {json.dumps(value, separators=(',', ':'))})"


def _by_flag(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each setting's name, as a flag gives it, and its value."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _by_flag(value, prefix if key == "init_args" else f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


class ProgressLines(ProgressBar):
    """Takes the bar's place when standard error is a file or a pipe, and logs a plain line now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._pace = progress.Pace()

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def print(self, *values: Any, **options: Any) -> None:
        """Print for ``LightningModule.print``."""
        print(*values, **options)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if self._is_due():
            batches = progress.counted(trainer.fit_loop.batch_idx + 1, trainer.num_training_batches)
            epochs = progress.counted(trainer.current_epoch + 1, trainer.max_epochs)
            self._pace.report(f"Training: epoch {epochs}, batch {batches}{self._scores()}")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._enabled:
            self._pace.report(f"Trained to step {trainer.global_step:,}{self._scores()}")

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._report_batch("Validating", batch_idx, trainer.num_val_batches, dataloader_idx)

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._report_batch("Testing", batch_idx, trainer.num_test_batches, dataloader_idx)

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._report_batch("Predicting", batch_idx, trainer.num_predict_batches, dataloader_idx)

    def _report_batch(self, title: str, index: int, totals: Any, loader: int) -> None:
        if self._is_due():
            total = totals[loader] if isinstance(totals, list) else totals
            self._pace.report(f"{title}: batch {progress.counted(index + 1, total)}")

    def _is_due(self) -> bool:
        return self._enabled and self._pace.is_due()

    def _scores(self) -> str:
        counts = {name: f" ({count})" for name, count in logged_counts(self.trainer.callback_metrics).items()}
        shown = self.trainer.progress_bar_metrics.items()
        return "".join(f", {name} {value:.4g}{counts.get(name, '')}" for name, value in shown)

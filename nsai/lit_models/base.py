"""The base class of the learners, which joins the parts that all methods share."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import GradClipAlgorithmType
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from nsai.callbacks.counts import log_counts
from nsai.callbacks.loader_check import LoaderCheck
from nsai.callbacks.loss import DivergenceCheck, LossLogger
from nsai.callbacks.ranks import log_agreed
from nsai.callbacks.trainer_state import is_trial_run, seeding_epoch
from nsai.datamodules import Data
from nsai.errors import require
from nsai.io.checkpoints import KEY
from nsai.lit_models.optimization import (
    ParameterGroup,
    RateSchedule,
    adamw,
    assumed_steps,
    planned_steps,
    warmup_cosine,
)
from nsai.lit_models.precision import fastest_precision
from nsai.lit_models.predicting import predictions_of
from nsai.lit_models.spec_module import SpecModule
from nsai.prediction import Prediction
from nsai.ratios import RatioMetric

log = logging.getLogger(__name__)


class Learner(SpecModule):
    """The base of a method's LightningModule.

    `SpecModule` builds its layers and loads its checkpoints. This class wires in the rest: the optimiser from
    `nsai.lit_models.optimization`, the callbacks that log the loss and check it, and the logging of scores.

    Args:
        lr: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
        warmup: The share of the steps over which the learning rate rises, before its cosine decay.
        networks: See `SpecModule.given_networks`.

    Attributes:
        monitor: The validation score whose highest value makes ``best.ckpt``.
        headlines: The scores that ``fit`` ends with, each with the words that follow it.
        needs_training: Whether evaluating without a checkpoint is refused.
        predicts: Whether ``predict`` can use this learner.
        file_arguments: The constructor arguments that name a file, of which a run keeps a copy.
        explains: Whether predictions have explanations.
        prefers_bf16: Whether the command line and `predict` compute in bfloat16 where that is native.
        run_folder: Under the command line, the folder of this run or of its checkpoint.
        run_config: Under the command line, the settings of this run, which its checkpoints store.
    """

    monitor = "val/accuracy"
    headlines: Mapping[str, str] = {"val/accuracy": "of examples"}
    needs_training = True
    predicts = True
    file_arguments: Sequence[str] = ()
    explains = True
    prefers_bf16 = False
    run_folder: Path | None = None
    run_config: dict[str, Any] | None = None

    def __init__(
        self, lr: float, weight_decay: float, warmup: float, networks: Mapping[str, nn.Module | None] | None = None
    ) -> None:
        super().__init__(networks)
        require(
            lr > 0 and weight_decay >= 0,
            f"lr must be above 0 and weight_decay at least 0, not {lr} and {weight_decay}.",
        )
        require(0 <= warmup < 1, f"warmup is a share of the steps, from 0 to below 1, not {warmup}.")
        self.lr, self.weight_decay, self.warmup = lr, weight_decay, warmup
        self._seed = torch.initial_seed()
        self._planned_steps: int | None = None
        self._concerns: list[str] = []

    def predict(self, path: str | Path, data: Data) -> list[Prediction[Any]]:
        """Return the records that ``nsai predict`` gives for a file or a folder, which ``data`` reads."""
        data.predict_input, data.predict_explanations = Path(path), self.explains
        return predictions_of(self, data, fastest_precision(self.device.type) if self.prefers_bf16 else None)

    def configure_callbacks(self) -> list[Callback]:
        """Add the callbacks that every run has."""
        return [*super().configure_callbacks(), LoaderCheck(), DivergenceCheck(), LossLogger()]

    # The optimiser. A method changes `parameter_groups` and `lr_factors`, and leaves the hooks alone.

    def parameter_groups(self, trained: list[nn.Parameter]) -> list[ParameterGroup]:
        """Divide the parameters that are trained into groups, each with its peak rate and its weight decay."""
        return [{"params": trained, "lr": self.lr, "weight_decay": self.weight_decay}]

    def lr_factors(self, step: int) -> Sequence[float]:
        """Return the factor on each group's peak rate after so many steps. A single factor serves all groups."""
        return [warmup_cosine(step, self._planned_steps or assumed_steps(step), self.warmup)]

    def make_optimizer(self, groups: list[ParameterGroup]) -> torch.optim.Optimizer:
        """Make the optimiser of those groups."""
        return adamw(groups, self.trainer)

    @property
    def progress(self) -> float:
        """How far training has come, from 0 at the first step to 1 at the last."""
        return min(self.global_step / (self._planned_steps or assumed_steps(self.global_step)), 1.0)

    def trained_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that are not frozen."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        require(bool(trained), "The model has no parameters to train.")
        return trained

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Return the learner's own optimiser, with a schedule that moves at every step."""
        optimizer = self.make_optimizer(self.parameter_groups(self.trained_parameters()))
        schedule = RateSchedule(optimizer, self.lr_factors)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: torch.optim.Optimizer, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Clip as Lightning does, which would also refuse a fused optimiser in bfloat16, where nothing is scaled."""
        kind = gradient_clip_algorithm or GradClipAlgorithmType.NORM
        Precision.clip_gradients(self.trainer.precision_plugin, optimizer, gradient_clip_val or 0, kind)

    def on_train_start(self) -> None:
        """Take the peak rates from the settings, which a resumed run's flags or a rate finder may have changed."""
        if not self.training:  # `load_from_checkpoint` gives a model in evaluation mode, and Lightning keeps it so
            self.train()
        for schedule in self._own_schedules():
            schedule.set_peaks(self.parameter_groups(self.trained_parameters()))

    def on_train_epoch_start(self) -> None:
        """Seed the epoch, so that dropout and augmentation differ across ranks and repeat after a resume."""
        epoch = seeding_epoch(self.trainer)
        torch.manual_seed(int(np.random.SeedSequence([self._seed, epoch, self.global_rank]).generate_state(1)[0]))
        self.zero_grad()  # weight averaging's epoch for batch norm would otherwise step on the last gradients
        self._planned_steps = planned_steps(self.trainer)
        self.update_rates()

    def update_rates(self) -> None:
        """Apply `lr_factors` now, after something that they depend on has changed."""
        for schedule in self._own_schedules():
            schedule.move_to(self.global_step)

    def _own_schedules(self) -> list[RateSchedule]:
        schedulers = (config.scheduler for config in self.trainer.lr_scheduler_configs)
        return [scheduler for scheduler in schedulers if isinstance(scheduler, RateSchedule)]

    def with_unused_parameters(self, loss: Tensor) -> Tensor:
        """Under DDP, add 0 times every parameter to a loss, since DDP refuses a step that leaves one out."""
        if not isinstance(self.trainer.strategy, DDPStrategy):
            return loss
        return loss + 0 * sum(parameter.sum() for parameter in self.trained_parameters())

    # Scores.

    def log_scores(self, stage: str, scores: Mapping[str, Tensor]) -> None:
        """Log scores that are already the same on every rank, as ``stage/name``."""
        for name, score in scores.items():
            key = f"{stage}/{name}"
            log_agreed(self, key, score, prog_bar=key == next(iter(self.headlines)))

    def report(self, stage: str, metrics: RatioMetric, leave_out: Collection[str] = ()) -> None:
        """Log a split's scores with their counts, and reset its metrics."""
        scores = {name: score for name, score in metrics.compute().items() if name not in leave_out}
        log_counts(self, stage, metrics.counts())
        with torch.inference_mode(False):  # or the sums could not be added to in a later `fit`
            metrics.reset()
        self.log_scores(stage, scores)
        if not is_trial_run(self.trainer):
            self._concerns = self.concerns({name: float(score) for name, score in scores.items()})

    def concerns(self, scores: Mapping[str, float]) -> list[str]:
        """Return what the user must be told about these scores, if they are a run's last."""
        return []

    def conditions(self) -> Mapping[str, str]:
        """Return what the scores depend on besides the model and the data. It is saved beside them."""
        return {}

    def teardown(self, stage: str) -> None:
        """Tell the user of any concerns about the last scores."""
        super().teardown(stage)
        if self.trainer.is_global_zero:
            for concern in self._concerns:
                log.error(concern)
        self._concerns = []

    # What a checkpoint holds about its run.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Store the run's seed and settings."""
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY].update(seed=self._seed, config=self.run_config)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the run's seed."""
        super().on_load_checkpoint(checkpoint)
        self._seed = checkpoint[KEY]["seed"]

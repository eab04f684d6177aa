"""The two callbacks that watch the training loss of every learner."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from nsai.callbacks.ranks import log_agreed
from nsai.errors import require

_CHECK_EVERY = 50  # steps


class DivergenceCheck(Callback):
    """Stops a run whose loss or weights are NaN or infinite, before any checkpoint can hold them.

    A NaN stays in a sum, so the losses are added up on their device, and looked at only every 50 steps.
    """

    def __init__(self) -> None:
        self._total: Tensor | float = 0.0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Add the step's loss, and now and then check the sum."""
        self._total = self._total + _loss_of(outputs)
        if (batch_idx + 1) % _CHECK_EVERY == 0:
            self._require_finite(trainer, self._total)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Check the losses and the weights, since a checkpoint may follow the validation."""
        if trainer.state.fn == "fit":
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Check the losses and the weights, before the epoch's checkpoint."""
        trained = [parameter for parameter in pl_module.parameters() if parameter.requires_grad]
        self._require_finite(trainer, self._total + nn.utils.get_total_norm(trained, math.inf))

    def _require_finite(self, trainer: Trainer, value: Tensor | float) -> None:
        self._total = 0.0
        require(
            trainer.strategy.reduce_boolean_decision(math.isfinite(value)),  # so that all ranks stop together
            f"Training diverged: the loss or the weights are NaN or infinite by step {trainer.global_step}. "
            "The checkpoints hold the last sound epoch, if there was one. Lower --model.lr, and check the inputs.",
        )


class LossLogger(Callback):
    """Logs ``train/loss`` on the steps that the logger writes, and its mean as ``train/epoch_loss``.

    Logging every step would cost as much as a small network does.
    """

    def __init__(self) -> None:
        self._total: Tensor | float = 0.0
        self._steps, self._logged = 0, False

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        """Note whether this step is logged, before the optimiser moves the count of steps."""
        self._logged = is_logged_step(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        """Add the step's loss to the mean, and log it if it is due."""
        loss = _loss_of(outputs)
        if trainer.accumulate_grad_batches > 1:  # Lightning has divided it by that
            loss = loss * trainer.accumulate_grad_batches
        self._total = self._total + loss
        self._steps += 1
        if self._logged:
            pl_module.log("train/loss", loss, prog_bar=True, batch_size=1)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log the epoch's mean."""
        log_agreed(pl_module, "train/epoch_loss", torch.as_tensor(self._total / max(self._steps, 1)))
        self._total, self._steps = 0.0, 0


def is_logged_step(trainer: Trainer) -> bool:
    """Say whether the logger will write the training step that is being taken."""
    return (trainer.global_step + 1) % max(trainer.log_every_n_steps, 1) == 0  # type: ignore[attr-defined]


def _loss_of(outputs: Any) -> Tensor | float:
    """Return the loss of a step, which is 0 for one that was skipped."""
    return outputs.get("loss", 0.0) if isinstance(outputs, Mapping) else 0.0

"""``--optimizer`` and ``--lr_scheduler``, which take the place of a learner's own choice."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.cli import LightningCLI, instantiate_class
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR

from nsai.io.checkpoints import KEY
from nsai.lit_models import Learner

log = logging.getLogger(__name__)

SECTIONS = ("optimizer", "lr_scheduler")


def use_optimizer_of(settings: Mapping[str, Any], learner: Learner) -> None:
    """Replace the learner's ``configure_optimizers`` if the settings name an optimiser or a scheduler.

    LightningCLI would make the optimiser at once, when the learner has no layers yet.
    """
    optimizer, scheduler = (settings.get(section) for section in SECTIONS)
    if optimizer or scheduler:
        learner.configure_optimizers = functools.partial(_configure, learner, optimizer, scheduler)  # type: ignore[method-assign]


def _configure(learner: Learner, optimizer_class: Any, scheduler_class: Any) -> Any:
    trained = learner.trained_parameters()
    if optimizer_class:
        optimizer = instantiate_class(trained, optimizer_class)
    else:
        optimizer = learner.make_optimizer(learner.parameter_groups(trained))
    scheduler = instantiate_class(optimizer, scheduler_class) if scheduler_class else None
    if isinstance(scheduler, OneCycleLR | CyclicLR):  # torch defines these by steps; Lightning would count epochs
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
    return LightningCLI.configure_optimizers(learner, optimizer, scheduler)


class RestartChangedOptimizer(Callback):
    """Lets a resumed run's optimiser and scheduler start afresh if their settings differ from the checkpoint's.

    Otherwise the checkpoint's state would silently replace the new settings, or not fit the new class.

    Args:
        settings: Those of the new run.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Take the optimiser's state out of the checkpoint, before Lightning restores it."""
        earlier = checkpoint[KEY].get("config") or {}
        if any(earlier.get(section) != self._settings.get(section) for section in SECTIONS):
            checkpoint["optimizer_states"], checkpoint["lr_schedulers"] = [], []
            if trainer.is_global_zero:
                log.info("The settings of the optimiser have changed, so it starts afresh.")

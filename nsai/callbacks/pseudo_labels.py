"""Pseudo-labels that change only between epochs, and slowly."""

import copy
import logging
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from nsai.callbacks.protocols import Abducer, example_source
from nsai.errors import require
from nsai.networks.modes import evaluating

log = logging.getLogger(__name__)


class EmaPseudoLabels(Callback):
    """Rescans the training set after each epoch, and has the next epoch train on the blended targets.

    The first epoch has no table yet, and trains on each step's own teacher.

    Args:
        momentum: ``table = momentum·table + (1 − momentum)·teacher``.

    Attributes:
        table: ``[examples, slots, symbols]``, indexed by example id, and the same on every rank.
    """

    def __init__(self, momentum: float = 0.9) -> None:
        require(0 <= momentum < 1, f"momentum must be from 0 to below 1, not {momentum}.")
        self.momentum = momentum
        self.table: Tensor | None = None
        self._fingerprint: int | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        fingerprint = example_source(trainer).examples("train").fingerprint()
        if self.table is not None and fingerprint != self._fingerprint:
            log.warning("The training examples have changed, so the table of pseudo-labels starts afresh.")
            self.table = None
        self._fingerprint = fingerprint

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.table is not None:
            self.table = cast(Abducer, pl_module).fixed_targets = self.table.to(pl_module.device)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        teacher = self._rescan(trainer, pl_module)
        self.table = teacher if self.table is None else teacher.lerp(self.table, self.momentum)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        cast(Abducer, pl_module).fixed_targets = None

    def _rescan(self, trainer: Trainer, pl_module: LightningModule) -> Tensor:
        model, data = cast(Abducer, pl_module), example_source(trainer)
        shape = (*data.examples("train").slots.shape, len(model.reasoner.symbols))
        teacher = torch.zeros(shape, device=pl_module.device)
        with evaluating(pl_module), trainer.precision_plugin.forward_context():
            for batch in data.in_order("train"):
                batch = batch.to(pl_module.device)
                teacher[batch.ids], explained = model.teach(batch, model(batch))
                if model.fixed_targets is not None:  # otherwise the epoch's steps have counted them
                    model.count_unexplained(batch, explained)
        return cast(Tensor, trainer.strategy.reduce(teacher, reduce_op="sum"))  # each rank filled its own rows

    def state_dict(self) -> dict[str, Any]:
        return {"table": self.table, "fingerprint": self._fingerprint}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.table, self._fingerprint = copy.deepcopy(state_dict["table"]), state_dict["fingerprint"]  # off the file

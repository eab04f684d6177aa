"""Pseudo-labels that change only between epochs, and slowly."""

import copy
import logging
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from nsai.abduction.teacher import PseudoLabels
from nsai.callbacks.protocols import Abducer, ExampleSource
from nsai.callbacks.trainer_state import training_source
from nsai.errors import require
from nsai.networks.modes import evaluating

log = logging.getLogger(__name__)


class EmaPseudoLabels(Callback):
    """Rescans the training set after each epoch, and has the next epoch train on the blended targets.

    The first epoch has no table yet, and trains on each step's own teacher. The learner asks for the table through
    `held_labels`.

    Args:
        momentum: ``table = momentum·table + (1 − momentum)·teacher``.

    Attributes:
        table: ``[examples, slots, symbols]``, indexed by example id, and the same on every rank.
    """

    def __init__(self, momentum: float = 0.9) -> None:
        require(0 <= momentum < 1, f"momentum must be from 0 to below 1, not {momentum}.")
        self.momentum = momentum
        self.table: Tensor | None = None
        self._explained: Tensor | None = None  # [examples], by the last rescan
        self._fingerprint: int | None = None

    def held_labels(self, device: torch.device) -> PseudoLabels | None:
        """Return the targets of all training examples by id, or ``None`` if there has been no rescan yet."""
        if self.table is None or self._explained is None:
            return None
        return PseudoLabels(self.table.to(device), self._explained.to(device))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Refuse data whose examples have no fixed ids."""
        require(
            isinstance(training_source(trainer), ExampleSource),
            "EmaPseudoLabels keeps a row for each training example, so it needs one of nsai's DataModules for "
            "abduction, which hold them all. Remove the callback to train from a Dataset.",
        )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Drop a restored table that is for other examples."""
        fingerprint = training_source(trainer).examples("train").fingerprint()
        if self.table is not None and fingerprint != self._fingerprint:
            log.warning("The training examples have changed, so the table of pseudo-labels starts afresh.")
            self.table = None
        self._fingerprint = fingerprint

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Blend the targets that the model now gives into the table."""
        targets, self._explained = self._rescan(trainer, pl_module)
        self.table = targets if self.table is None else targets.lerp(self.table.to(targets.device), self.momentum)

    def _rescan(self, trainer: Trainer, pl_module: LightningModule) -> PseudoLabels:
        model, data = cast(Abducer, pl_module), cast(ExampleSource, training_source(trainer))
        shape = (*data.examples("train").slots.shape, len(model.reasoner.symbols))
        targets = torch.zeros(shape, device=pl_module.device)
        explained = torch.zeros(len(targets), device=pl_module.device)
        with evaluating(pl_module), trainer.precision_plugin.forward_context():
            for batch in data.in_order("train"):
                batch = batch.to(pl_module.device)
                taught = model.teach(batch, model(batch))
                targets[batch.ids], explained[batch.ids] = taught.targets, taught.explained.float()
        # Each rank has filled its own rows, and left the others 0.
        targets, explained = (trainer.strategy.reduce(part, reduce_op="sum") for part in (targets, explained))
        return PseudoLabels(targets, explained.bool())

    def state_dict(self) -> dict[str, Any]:
        """Return the table, with what tells whether it still fits the examples."""
        return {"table": self.table, "explained": self._explained, "fingerprint": self._fingerprint}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        state = copy.deepcopy(state_dict)  # the tensors are mapped from the file
        self.table, self._explained, self._fingerprint = state["table"], state["explained"], state["fingerprint"]

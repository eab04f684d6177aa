"""Does the model read a slot, or does it work the answer out from the others?"""

import logging
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from nsai.abduction import Batch
from nsai.abduction.examples import ABSENT
from nsai.callbacks.protocols import Abducer
from nsai.callbacks.ranks import log_agreed
from nsai.errors import require
from nsai.networks.standardize import as_float

log = logging.getLogger(__name__)


class ShortcutCheck(Callback):
    """In testing, replaces one slot's input with noise. The accuracy on that slot must fall to chance.

    It logs ``test/shortcut_accuracy`` and ``test/shortcut_chance``, the share of the slot's commonest symbol.
    Where the data has no true symbol, the corrected reading stands in for it.

    Args:
        slot: Counted from 1. By default, each example's last slot with an input.
    """

    def __init__(self, slot: int | None = None) -> None:
        require(slot is None or slot >= 1, f"ShortcutCheck's slot counts from 1, so it cannot be {slot}.")
        self.slot = slot

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        symbols = len(cast(Abducer, pl_module).reasoner.symbols)
        self._counts = torch.zeros(2, symbols, device=pl_module.device)  # by true symbol: read right, and seen

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, *_: Any, **__: Any
    ) -> None:
        if outputs is None or not batch.lengths:
            return
        numbers = torch.arange(1, batch.seen.shape[1] + 1, device=pl_module.device) * batch.seen
        blanked = batch.seen & (numbers == (self.slot or numbers.amax(dim=1, keepdim=True)))
        inputs = as_float(batch.inputs).clone()
        inputs[blanked.take(batch.cells)] = _noise(inputs, int(blanked.sum()), seed=int(batch.ids[0]))
        with trainer.precision_plugin.forward_context():
            read = cast(Abducer, pl_module)(batch._replace(inputs=inputs)).argmax(-1)[blanked]
        truth = batch.truth.where(batch.truth != ABSENT, outputs["corrected"])[blanked]
        self._counts = self._counts.index_add(1, truth, torch.stack([read == truth, truth == truth]).float())

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        right, seen = trainer.strategy.reduce(self._counts, reduce_op="sum")
        require(seen.sum() > 0, f"ShortcutCheck: no test example has an input in slot {self.slot}.")
        accuracy, chance = right.sum() / seen.sum(), seen.max() / seen.sum()
        log_agreed(pl_module, "test/shortcut_accuracy", accuracy)
        log_agreed(pl_module, "test/shortcut_chance", chance)
        if accuracy > chance + 2 / seen.sum().sqrt() and trainer.is_global_zero:  # four standard errors or more
            log.error(
                f"SHORTCUT: a slot is read right {accuracy:.0%} of the time with its input replaced by noise, "
                f"and chance is {chance:.0%}. The network must see one input at a time."
            )


def _noise(inputs: Tensor, count: int, seed: int) -> Tensor:
    """Uniform over the range that each channel or feature has in the batch."""
    others = [0, *range(2, inputs.ndim)]
    low, high = inputs.amin(others, keepdim=True), inputs.amax(others, keepdim=True)
    draws = torch.rand(count, *inputs.shape[1:], generator=torch.Generator().manual_seed(seed))
    return low + (high - low) * draws.to(inputs.device)

"""Check that a model reads each slot from its own input, and does not work it out from the other slots."""

import logging
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from nsai.abduction import Batch
from nsai.abduction.examples import ABSENT
from nsai.callbacks.counts import log_counts
from nsai.callbacks.protocols import Abducer
from nsai.callbacks.ranks import log_agreed
from nsai.errors import require
from nsai.networks.standardize import as_float
from nsai.ratios import Count

log = logging.getLogger(__name__)


class ShortcutCheck(Callback):
    """In testing, replaces one slot's input with noise. The accuracy on that slot must fall to chance.

    It logs ``test/shortcut_accuracy`` and ``test/shortcut_chance``, the frequency of the slot's commonest symbol.
    Where the data has no true symbol, the corrected reading stands in for it.

    Args:
        slot: The slot to replace, counted from 1. By default, each example's last slot with an input.
    """

    def __init__(self, slot: int | None = None) -> None:
        require(slot is None or slot >= 1, f"ShortcutCheck's slot counts from 1, so it cannot be {slot}.")
        self.slot = slot

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Reset the counts."""
        symbols = len(cast(Abducer, pl_module).reasoner.symbols)
        # For each true symbol, how often it was read correctly and how often it occurred.
        self._counts = torch.zeros(2, symbols, device=pl_module.device)

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, *_: Any, **__: Any
    ) -> None:
        """Run the model again with noise in the slot, and count how often it still finds the true symbol."""
        if outputs is None or not batch.lengths:
            return
        # Each slot's number from 1, or 0 where it has no input.
        slot_numbers = torch.arange(1, batch.seen.shape[1] + 1, device=pl_module.device) * batch.seen
        chosen_slot = self.slot or slot_numbers.amax(dim=1, keepdim=True)
        replaced = batch.seen & (slot_numbers == chosen_slot)  # [batch, slots]

        inputs = as_float(batch.inputs).clone()
        inputs[replaced.flatten()[batch.cells]] = _noise(inputs, int(replaced.sum()), seed=int(batch.ids[0]))
        with trainer.precision_plugin.forward_context():
            predicted = cast(Abducer, pl_module)(batch._replace(inputs=inputs)).argmax(-1)[replaced]

        truth = batch.truth.where(batch.truth != ABSENT, outputs["corrected"])[replaced]
        correct = (predicted == truth).float()
        self._counts = self._counts.index_add(1, truth, torch.stack([correct, torch.ones_like(correct)]))

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log the accuracy and the chance level, and report a shortcut if the first is clearly higher."""
        correct, occurrences = trainer.strategy.reduce(self._counts, reduce_op="sum")
        total = occurrences.sum()
        require(total > 0, f"ShortcutCheck: no test example has an input in slot {self.slot}.")
        accuracy = correct.sum() / total
        chance = occurrences.max() / total
        log_agreed(pl_module, "test/shortcut_accuracy", accuracy)
        log_agreed(pl_module, "test/shortcut_chance", chance)
        count = Count(int(total), "examples")
        log_counts(pl_module, "test", {"shortcut_accuracy": count, "shortcut_chance": count})
        margin = 2 / total.sqrt()  # at least four standard errors
        if accuracy > chance + margin and trainer.is_global_zero:
            log.error(
                f"SHORTCUT: a slot is read right {accuracy:.0%} of the time ({count}) with its input replaced by "
                f"noise, and chance is {chance:.0%}. The network must see one input at a time."
            )


def _noise(inputs: Tensor, count: int, seed: int) -> Tensor:
    """Draw ``count`` random inputs, uniform over the range that each channel or feature has in ``inputs``."""
    other_dims = [0, *range(2, inputs.ndim)]
    low = inputs.amin(other_dims, keepdim=True)
    high = inputs.amax(other_dims, keepdim=True)
    draws = torch.rand(count, *inputs.shape[1:], generator=torch.Generator().manual_seed(seed))
    return low + (high - low) * draws.to(inputs.device)

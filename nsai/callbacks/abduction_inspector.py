"""What abduction is doing, in TensorBoard."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from nsai.abduction import Batch, Evaluation
from nsai.abduction.examples import ABSENT
from nsai.callbacks.board import Inspector, add_figure, new_figure
from nsai.callbacks.protocols import Abducer, ExampleSource
from nsai.callbacks.ranks import log_agreed
from nsai.callbacks.trainer_state import training_source
from nsai.networks.standardize import as_float

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CORRECTIONS = 8
_SLOTS_SHOWN = 16
_SYMBOLS_NAMED = 40


class _Correction(NamedTuple):
    inputs: dict[int, Tensor]  # by slot
    raw: list[int]
    corrected: list[int]
    title: str


class AbductionInspector(Inspector):
    """Logs how many pseudo-labels flip from epoch to epoch, and draws corrected examples and a confusion matrix."""

    _latest: Tensor | None = None  # [examples, slots], this epoch's pseudo-labels

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Start to follow the pseudo-labels, unless the examples come from a loader and so have no fixed ids."""
        self._latest = None
        if isinstance(source := training_source(trainer), ExampleSource):
            self._earlier = torch.full(source.examples("train").slots.shape, ABSENT, device=pl_module.device)
            self._latest = self._earlier.clone()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        """Note the pseudo-label of each unlabelled input."""
        if self._latest is not None:
            guessed = batch.seen & (batch.labels == ABSENT)
            self._latest[batch.ids] = outputs["targets"].argmax(-1).where(guessed, ABSENT)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log the share of the pseudo-labels that differ from the last epoch's."""
        if self._latest is None:
            return
        latest = trainer.strategy.reduce(self._latest, reduce_op="max")
        compared = (latest != ABSENT) & (self._earlier != ABSENT)
        if compared.any():
            flips = (latest != self._earlier)[compared].float().mean()
            log_agreed(pl_module, "train/flip_rate", flips)
        self._earlier, self._latest = latest, torch.full_like(latest, ABSENT)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Start a confusion matrix and a list of corrections."""
        self._names = list(map(str, cast(Abducer, pl_module).reasoner.symbols))
        self._confusion = torch.zeros(len(self._names) ** 2, dtype=torch.long, device=pl_module.device)
        self._corrections: list[_Correction] = []

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, *_: Any, **__: Any
    ) -> None:
        """Count the batch, and keep its first corrections."""
        evaluation: Evaluation | None = outputs
        if evaluation is None:
            return
        truth = batch.truth.where(batch.truth != ABSENT, evaluation["corrected"])
        pairs = (truth * len(self._names) + evaluation["raw"]).flatten()[batch.cells]
        self._confusion = self._confusion + pairs.bincount(minlength=len(self._confusion))
        changed = (evaluation["raw"] != evaluation["corrected"]).any(dim=1).nonzero().view(-1)
        for row in changed[: _CORRECTIONS - len(self._corrections)].tolist():
            self._corrections.append(_correction(batch, evaluation, row))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Draw, if it is time to."""
        confusion = trainer.strategy.reduce(self._confusion, reduce_op="sum").view(len(self._names), -1).cpu()
        if board := self.board_if_due(trainer):
            add_figure(board, "abduction/confusion", _confusion_figure(confusion, self._names), trainer.global_step)
            if self._corrections:
                figure = _corrections_figure(self._corrections, self._names)
                add_figure(board, "abduction/corrections", figure, trainer.global_step)


def _correction(batch: Batch, evaluation: Evaluation, row: int) -> _Correction:
    length, width = batch.lengths[row], batch.seen.shape[1]
    raw, corrected = evaluation["raw"][row, :length], evaluation["corrected"][row, :length]
    first = max(min(int((raw != corrected).nonzero()[0]) - _SLOTS_SHOWN // 2, length - _SLOTS_SHOWN), 0)
    mine = batch.cells // width == row
    inputs = dict(zip((batch.cells[mine] % width - first).tolist(), as_float(batch.inputs[mine]).cpu(), strict=True))
    result = batch.results[row]
    stated = "" if result is None else f"\n= {result:.6g}" if isinstance(result, float) else f"\n= {result!s:.14}"
    window = slice(first, first + _SLOTS_SHOWN)
    return _Correction(inputs, raw[window].tolist(), corrected[window].tolist(), f"id {batch.names[row]!s:.14}{stated}")


def _corrections_figure(corrections: Sequence[_Correction], names: Sequence[str]) -> "Figure":
    """Draw each corrected example with its readings beneath it. Short examples stand side by side."""
    width = 2 + max(len(correction.raw) for correction in corrections)  # with room for the title
    columns = max(min(_SLOTS_SHOWN // width, len(corrections)), 1)
    rows = math.ceil(len(corrections) / columns)
    figure = new_figure(0.7 * width * columns, 0.95 * rows)
    axes = figure.add_subplot(xlim=(0, width * columns), ylim=(1.3 * rows, 0))
    axes.set_axis_off()
    for number, (inputs, raw, corrected, title) in enumerate(corrections):
        top, start = 1.3 * (number // columns), 2 + width * (number % columns)
        axes.text(start - 0.15, top + 0.45, title, ha="right", va="center", fontsize=8, parse_math=False)
        for slot, (old, new) in enumerate(zip(raw, corrected, strict=True)):
            left = start + slot
            if slot in inputs:
                axes.imshow(_picture(inputs[slot]).numpy(), cmap="gray", extent=(left, left + 0.9, top + 0.9, top))
            text, colour = (names[old], "black") if old == new else (f"{names[old]}→{names[new]}", "crimson")
            axes.text(left + 0.45, top + 0.95, text, ha="center", va="top", color=colour, parse_math=False)
    return figure


def _picture(item: Tensor) -> Tensor:
    """Return an image as matplotlib takes it, or a row of features as a strip."""
    if item.ndim != 3:
        return item.reshape(1, -1)
    return item.permute(1, 2, 0).clamp(0, 1) if len(item) == 3 else item[0]


def _confusion_figure(confusion: Tensor, names: Sequence[str]) -> "Figure":
    side = 2.5 + 0.3 * min(len(names), _SYMBOLS_NAMED)
    figure = new_figure(side, side)
    axes = figure.add_subplot(xlabel="raw reading", ylabel="true symbol, or else the corrected reading")
    shares = confusion / confusion.sum(dim=1, keepdim=True).clamp_min(1)
    axes.imshow(shares.numpy(), cmap="Blues", vmin=0, vmax=1)
    if len(names) <= _SYMBOLS_NAMED:
        axes.set_xticks(range(len(names)), names, parse_math=False, rotation=90 * (max(map(len, names)) > 2))
        axes.set_yticks(range(len(names)), names, parse_math=False)
        for true, read in confusion.nonzero().tolist():
            colour = "white" if shares[true, read] > 0.5 else "black"
            axes.text(
                read,
                true,
                str(int(confusion[true, read])),
                ha="center",
                va="center",
                color=colour,
                fontsize=7,
            )
    return figure

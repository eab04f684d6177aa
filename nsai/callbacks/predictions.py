"""Predictions as JSON Lines, in input order on any number of ranks."""

import itertools
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from lightning.pytorch import Callback, LightningModule, Trainer

from nsai.io.atomic import replacing
from nsai.io.text import json_line


def in_input_order(trainer: Trainer, batches: list[bytes]) -> list[bytes]:
    """Every rank's batches, given that batch n went to rank n modulo the ranks. All ranks must call this."""
    ranks = [trainer.strategy.broadcast(batches, src=rank) for rank in range(trainer.world_size)]
    return [batch for turn in itertools.zip_longest(*ranks, fillvalue=b"") for batch in turn]


class PredictionWriter(Callback):
    """Writes each record that ``predict_step`` returns as one line.

    Args:
        path: The file, which appears only when it is complete. By default, standard output.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self._files = ExitStack()
        self._output: BinaryIO | None = None
        self._held: list[bytes] = []

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self._output = self._files.enter_context(replacing(Path(self.path))) if self.path else sys.stdout.buffer

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Sequence[Any], *_: Any, **__: Any
    ) -> None:
        lines = b"".join(map(json_line, outputs))
        if self._output and trainer.world_size == 1:
            self._output.write(lines)
        else:  # ranks take different numbers of steps, so they can meet only at the end
            self._held.append(lines)

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        batches = in_input_order(trainer, self._held)
        if self._output:
            self._output.writelines(batches)
            self._output.flush()
        self._held = []
        self._files.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._files.__exit__(type(exception), exception, exception.__traceback__)

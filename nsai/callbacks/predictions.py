"""Predictions as JSON Lines, in input order on any number of ranks."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from lightning.pytorch import Callback, LightningModule, Trainer

from nsai.callbacks.ranks import in_input_order
from nsai.io.atomic import replacing
from nsai.io.garbage import paused_garbage_collector
from nsai.io.text import json_line


class PredictionWriter(Callback):
    """Writes each record that ``predict_step`` returns as one line.

    Args:
        path: The file, which appears only when it is complete. By default, standard output.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self._files, self._pause = ExitStack(), ExitStack()
        self._output: BinaryIO | None = None

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self._output = self._files.enter_context(replacing(Path(self.path))) if self.path else sys.stdout.buffer

    def on_predict_batch_start(self, *_: Any, **__: Any) -> None:
        """Garbage is looked for only between batches, when the last one's many records are gone."""
        self._pause.close()
        self._pause.enter_context(paused_garbage_collector())

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Sequence[Any], *_: Any, **__: Any
    ) -> None:
        batches = in_input_order(trainer, [b"".join(map(json_line, outputs))])
        if self._output:
            self._output.writelines(batches)
            self._output.flush()

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._pause.close()
        self._files.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._pause.close()
        self._files.__exit__(type(exception), exception, exception.__traceback__)

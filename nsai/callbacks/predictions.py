"""Write predictions as JSON Lines, in input order on any number of ranks."""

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
        # These contexts are entered in one hook and left in another.
        self._files = ExitStack()
        self._gc_pause = ExitStack()
        self._output: BinaryIO | None = None

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Open the output on rank 0."""
        if not trainer.is_global_zero:
            return
        if self.path:
            self._output = self._files.enter_context(replacing(Path(self.path)))
        else:
            self._output = sys.stdout.buffer

    def on_predict_batch_start(self, *_: Any, **__: Any) -> None:
        """Let the garbage collector run only between batches, when the last batch's many records have been freed."""
        self._gc_pause.close()
        self._gc_pause.enter_context(paused_garbage_collector())

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Sequence[Any], *_: Any, **__: Any
    ) -> None:
        """Gather this step's batch from every rank, and write them."""
        batches = in_input_order(trainer, [b"".join(map(json_line, outputs))])
        if self._output:
            self._output.writelines(batches)
            self._output.flush()

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Close the file, which gives it its final name."""
        self._gc_pause.close()
        self._files.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Discard the incomplete file."""
        self._gc_pause.close()
        self._files.__exit__(type(exception), exception, exception.__traceback__)

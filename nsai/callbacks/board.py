"""Writing to TensorBoard."""

import math
import time
from typing import TYPE_CHECKING

import numpy as np
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch.utils.tensorboard.writer import SummaryWriter

from nsai.callbacks.trainer_state import is_last_epoch

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Inspector(Callback):
    """A callback that draws. Drawing costs more than a short epoch, so it is spaced out in time.

    Args:
        every_seconds: The least time between two sets of pictures. The last epoch always has one.
    """

    def __init__(self, every_seconds: float = 20.0) -> None:
        self.every_seconds = every_seconds
        self._drawn_at = -math.inf

    def board_if_due(self, trainer: Trainer) -> SummaryWriter | None:
        due = is_last_epoch(trainer) or time.monotonic() - self._drawn_at >= self.every_seconds
        boards = [logger for logger in trainer.loggers if isinstance(logger, TensorBoardLogger)]
        if not (due and boards and trainer.is_global_zero) or trainer.sanity_checking:
            return None
        self._drawn_at = time.monotonic()
        return boards[0].experiment


def new_figure(width: float, height: float) -> "Figure":
    """In inches, and outside pyplot's global state."""
    from matplotlib.figure import Figure  # slow to import, and most commands draw nothing

    return Figure(figsize=(width, height), layout="constrained")


def add_figure(board: SummaryWriter, tag: str, figure: "Figure", step: int) -> None:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    pixels, (width, height) = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    image = np.frombuffer(pixels, np.uint8).reshape(height, width, 4)[..., :3]
    board.add_image(tag, image, step, dataformats="HWC")

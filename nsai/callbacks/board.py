"""The base class and the helpers of the callbacks that draw in TensorBoard."""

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
    """The base of callbacks that draw in TensorBoard. Drawing can cost more than a short epoch, so it is rate-limited.

    Args:
        every_seconds: The least time between two sets of pictures. The last epoch always has one.
    """

    def __init__(self, every_seconds: float = 20.0) -> None:
        self.every_seconds = every_seconds
        self._drawn_at = -math.inf

    def board_if_due(self, trainer: Trainer) -> SummaryWriter | None:
        """Return TensorBoard's writer if it is time to draw, and restart the interval.

        Returns:
            The writer. It is ``None`` if it is too soon, in the sanity check, on any rank but 0, and in a run that
            has no TensorBoard logger.
        """
        due = is_last_epoch(trainer) or time.monotonic() - self._drawn_at >= self.every_seconds
        boards = [logger for logger in trainer.loggers if isinstance(logger, TensorBoardLogger)]
        if not (due and boards and trainer.is_global_zero) or trainer.sanity_checking:
            return None
        self._drawn_at = time.monotonic()
        return boards[0].experiment


def new_figure(width: float, height: float) -> "Figure":
    """Make a matplotlib figure of this size in inches, without touching pyplot's global state."""
    from matplotlib.figure import Figure  # slow to import, and most commands draw nothing

    return Figure(figsize=(width, height), layout="constrained")


def add_figure(board: SummaryWriter, tag: str, figure: "Figure", step: int) -> None:
    """Render a figure and log it as an image. ``SummaryWriter.add_figure`` would import pyplot to do so."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    pixels, (width, height) = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    image = np.frombuffer(pixels, np.uint8).reshape(height, width, 4)[..., :3]
    board.add_image(tag, image, step, dataformats="HWC")

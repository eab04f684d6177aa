"""What reaches the terminal. Standard output is for results; everything else goes to standard error."""

import logging
import warnings
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import RichProgressBar
from lightning.pytorch.callbacks.progress.rich_progress import RichProgressBarTheme
from rich.console import Console

_STYLES = {logging.WARNING: "yellow", logging.ERROR: "bold red"}


class ProgressBar(RichProgressBar):
    def __init__(self) -> None:
        super().__init__(console_kwargs={"stderr": True}, theme=RichProgressBarTheme(metrics_text_delimiter="  "))

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        shown = super().get_metrics(trainer, pl_module)  # with short names, to fit a narrow terminal
        return {
            name.removeprefix("train/").replace("accuracy", "acc"): shown[name] for name in shown if name != "v_num"
        }


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = _STYLES.get(record.levelno)
        Console(stderr=True).print(record.getMessage(), style=style, markup=False, highlight=False, soft_wrap=True)


def set_up_console() -> None:
    """Show nsai's notices, and not Lightning's greetings and tips."""
    notices = logging.getLogger("nsai")
    notices.handlers, notices.level = [_Notices()], logging.INFO
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for harmless in (
        ".*LeafSpec",
        "Total length of `list` across ranks is zero",  # no validation data
        "TensorFloat32 tensor cores",
        ".*in eval mode at the start of training",  # a frozen encoder
        "LightningCLI's args parameter",
        ".*is smaller than the logging interval",
        ".*were used to create the checkpoint",
        "Be aware that when using `ckpt_path`",
        "Using `DistributedSampler` with the dataloaders",
    ):
        warnings.filterwarnings("ignore", harmless)

"""What a run shows in the terminal. Standard output is for results; everything else goes to standard error."""

import logging
import os
import threading
import warnings
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import RichProgressBar
from lightning.pytorch.callbacks.progress.rich_progress import RichProgressBarTheme
from transformers.utils import logging as transformers_logging

from nsai.cli.streams import set_up_standard_error
from nsai.errors import out_of_space
from nsai.io.outline import printable


class ProgressBar(RichProgressBar):
    """Lightning's progress bar, on standard error."""

    def __init__(self) -> None:
        super().__init__(console_kwargs={"stderr": True}, theme=RichProgressBarTheme(metrics_text_delimiter="  "))

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        shown = super().get_metrics(trainer, pl_module)  # with short names, to fit a narrow terminal
        return {
            printable(name.removeprefix("train/").replace("accuracy", "acc")): value
            for name, value in shown.items()
            if name != "v_num"
        }


def _report_in_thread(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's writer raises a full disk again in the main thread, which reports it."""
    if not out_of_space(failure.exc_value):
        threading.__excepthook__(failure)


def set_up_console() -> None:
    """Show nsai's notices, and not Lightning's greetings and tips or transformers' reports on loading."""
    threading.excepthook = _report_in_thread
    set_up_standard_error()
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    if "TRANSFORMERS_VERBOSITY" not in os.environ:
        transformers_logging.set_verbosity(logging.ERROR)
    # `disable_progress_bar` would hide downloads too.
    transformers_logging.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    for harmless in (
        ".*LeafSpec",
        "Total length of `list` across ranks is zero",  # no validation data
        "`gradient_checkpointing_enable` is deprecated",  # older versions of transformers have no other name
        r"Glyph \d+ .* missing from",  # a name in a script that matplotlib's font lacks
        "Grad strides do not match bucket view",  # of a kernel with one channel, for which both layouts are the same
        "SWA is currently only supported every epoch",  # it then replaces the schedule, as it should
        "TensorFloat32 tensor cores",
        ".*in eval mode at the start of training",  # a frozen encoder
        "LightningCLI's args parameter",
        ".*is smaller than the logging interval",
        ".*were used to create the checkpoint",
        "Be aware that when using `ckpt_path`",
        "Using `DistributedSampler` with the dataloaders",
    ):
        warnings.filterwarnings("ignore", harmless)

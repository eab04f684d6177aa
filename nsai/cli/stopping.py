"""Ending a command, well or badly, on any number of devices."""

import atexit
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lightning
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from nsai.errors import UserError

_GRACE = 3.0  # seconds


def as_reported(error: BaseException) -> BaseException:
    """What the user should see in place of an error of Lightning's."""
    if isinstance(error, SIGTERMException):  # its status is 0
        return SystemExit(128 + signal.SIGTERM)
    if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
        return KeyboardInterrupt()
    if isinstance(error, MisconfigurationException) or _is_a_refusal(error):
        return UserError(str(error))
    if isinstance(error, RuntimeError) and "by peer" in str(error):
        return UserError("The process of another device has stopped.")
    return error


def _is_a_refusal(error: BaseException) -> bool:
    """Lightning also refuses settings with plain errors, which a ``raise`` of its own tells from a fault."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    in_lightning = Path(last.filename).is_relative_to(Path(lightning.__file__).parent)
    return type(error) in (ValueError, RuntimeError) and in_lightning and (last.line or "").startswith("raise ")


@contextmanager
def stoppable() -> Iterator[None]:
    """Lightning takes over SIGTERM, and only its training loop looks for it."""
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def leave_other_ranks() -> None:
    """Left to the interpreter's exit, the connection's threads can abort the process."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def stop_other_ranks(trainer: Trainer) -> None:
    """The first rank ends those that it started, or they would wait for it, each holding its device.

    The others give it time to, so that an error which they all met is reported once.
    """
    if not trainer.is_global_zero:
        time.sleep(_GRACE)
    elif launcher := trainer.strategy.launcher:
        atexit.register(launcher.kill, getattr(signal, "SIGKILL", signal.SIGTERM))

"""Ending a command, well or badly, on any number of devices."""

import atexit
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from nsai.errors import UserError

_GRACE_SECONDS = 3.0
_SIGTERM_STATUS = 128 + signal.SIGTERM
_LIBRARIES = {"nsai", "lightning", "lightning_utilities", "jsonargparse", "torch", *sys.stdlib_module_names}


def as_reported(error: BaseException) -> BaseException:
    """Return the error that the user should see in place of one of Lightning's, or else ``error`` itself."""
    if isinstance(error, SIGTERMException):  # It would exit with status 0.
        return SystemExit(_SIGTERM_STATUS)
    if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
        return KeyboardInterrupt()
    if isinstance(error, MisconfigurationException) or _is_refused_setting(error):
        return UserError(str(error))
    if isinstance(error, RuntimeError) and "by peer" in str(error):  # gloo has no error type for a closed connection.
        return UserError("The process of another device has stopped.")
    return error


def _is_refused_setting(error: BaseException) -> bool:
    """Lightning also refuses settings with plain errors. Those arise in Lightning, with no user code on the stack."""
    if type(error) not in (ValueError, RuntimeError):
        return False
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    packages = [module.partition(".")[0] for module in modules]
    return packages[-1:] == ["lightning"] and _LIBRARIES.issuperset(packages)


@contextmanager
def stoppable() -> Iterator[None]:
    """Let SIGTERM end the process. Lightning takes over that signal, but only its training loop acts on it."""
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(_SIGTERM_STATUS))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def leave_other_ranks() -> None:
    """Close the process group. If that is left to the interpreter's exit, its threads can abort the process."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def stop_other_ranks(trainer: Trainer) -> None:
    """End the other processes after an error in this one.

    Rank 0 kills the processes that it started, which would otherwise wait for it, each holding its device. Any other
    rank gives it time to do so, so that an error which all of them met is reported once.
    """
    if not trainer.is_global_zero:
        time.sleep(_GRACE_SECONDS)
    elif launcher := trainer.strategy.launcher:
        atexit.register(launcher.kill, getattr(signal, "SIGKILL", signal.SIGTERM))

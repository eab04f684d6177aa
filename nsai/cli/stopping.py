"""Ending a command, well or badly, on any number of devices."""

import atexit
import re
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
_GLOO_TRANSPORT = re.compile(r"\[.*gloo[/\\]transport[/\\]")
_LIBRARIES = {"nsai", "lightning", "lightning_utilities", "jsonargparse", "torch", *sys.stdlib_module_names}


def as_reported(error: BaseException) -> BaseException:
    """Return the error that the user should see in place of one of Lightning's, or else ``error`` itself."""
    if isinstance(error, SIGTERMException):  # It would exit with status 0.
        return SystemExit(_SIGTERM_STATUS)
    if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
        return KeyboardInterrupt()
    if isinstance(error, MisconfigurationException) or _is_refused_setting(error):
        return UserError(str(error))
    if _is_lost_connection(error):
        return UserError("The process of another device has stopped, or does not answer.")
    return error


def _is_refused_setting(error: BaseException) -> bool:
    """Lightning also refuses settings with plain errors. Those arise in Lightning, with no user code on the stack."""
    if type(error) not in (ValueError, RuntimeError):
        return False
    packages = _packages_on_stack(error)
    return packages[-1:] == ["lightning"] and _LIBRARIES.issuperset(packages)


def _is_lost_connection(error: BaseException) -> bool:
    """Say whether gloo failed to reach another rank.

    torch raises that as a plain RuntimeError, even from ``backward``. The rest of its wording depends on the system
    and on the moment, but it always starts with the source file that raised it.
    """
    is_from_torch = isinstance(error, RuntimeError) and _packages_on_stack(error)[-1:] == ["torch"]
    return is_from_torch and _GLOO_TRANSPORT.match(str(error)) is not None


def _packages_on_stack(error: BaseException) -> list[str]:
    """Name the package of each frame of the traceback, down to the one that raised the error."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return [module.partition(".")[0] for module in modules]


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

"""Ending a command that cannot go on, on any number of devices."""

import atexit
import signal
import time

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
    if isinstance(error, MisconfigurationException):
        return UserError(str(error))
    if isinstance(error, RuntimeError) and "by peer" in str(error):
        return UserError("The process of another device has stopped.")
    return error


def stop_other_ranks(trainer: Trainer) -> None:
    """The first rank ends those that it started, or they would wait for it, each holding its device.

    The others give it time to, so that an error which they all met is reported once.
    """
    if not trainer.is_global_zero:
        time.sleep(_GRACE)
    elif launcher := trainer.strategy.launcher:
        atexit.register(launcher.kill, getattr(signal, "SIGKILL", signal.SIGTERM))

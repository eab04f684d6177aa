"""The ``nsai`` command.

`main` imports only the module of the command that was asked for, so the light commands in `configs`, `rules`, `logic`
and `proofs` start without Lightning. ``fit``, ``validate``, ``test`` and ``predict`` are a LightningCLI, in `training`.
Its settings are read and written by `settings` and checked by `parser`, and `refusals` words the message for a wrong
one. `reports` says how a run is going, and `stopping` ends it on every device. `streams` escapes control characters.
"""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from nsai import __version__
from nsai.cli.streams import escaped_output, set_up_standard_error
from nsai.errors import UserError, out_of_memory, out_of_space, suggestion
from nsai.io.garbage import paused_garbage_collector
from nsai.io.outline import printable_lines
from nsai.io.text import encoding_scope

COMMANDS = {
    "fit": "train a model; start with: nsai fit --config abduction/digits_sum",
    "validate": "score a checkpoint on the validation data",
    "test": "score a checkpoint on the test data",
    "predict": "write predictions with explanations as JSON Lines",
    "configs": "list the shipped configs, or print one",
    "rules": "check, run, draw or export a rule file",
    "logic": "answer the queries of a logic program",
    "proofs": "score predicted proofs, or draw them",
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake ends it with a message and exit status 1."""
    sys.set_int_max_str_digits(0)  # a result may be an integer of any length
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal or a pipe that is not in UTF-8
    set_up_standard_error()
    try:
        with encoding_scope():
            _dispatch(*(sys.argv[1:] if arguments is None else arguments))
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except Exception as error:
        message = _message_for_user(error)
        if message is None:
            raise
        print(f"nsai: {printable_lines(message)}", file=sys.stderr)
        raise SystemExit(1) from None


def _dispatch(command: str = "--help", *arguments: str) -> None:
    if command in {"-h", "--help"}:
        listing = "\n".join(f"  {name:<10}{purpose}" for name, purpose in COMMANDS.items())
        print(f"usage: nsai COMMAND [options]\n\n{listing}\n\n`nsai COMMAND --help` lists a command's options.")
    elif command == "--version":
        print(f"nsai {__version__}")
    elif command in {"configs", "rules", "logic", "proofs"}:
        with escaped_output():
            _import_module(f"nsai.cli.{command}").run(arguments)
    elif command in COMMANDS:
        _import_module("nsai.cli.training").TrainingCLI(command, arguments)
    else:
        raise UserError(f"There is no command {command!r}.{suggestion(command, COMMANDS)} See `nsai --help`.")


def _import_module(name: str) -> ModuleType:
    """Import a module with the garbage collector paused, which would otherwise take a fifth of the start-up time."""
    if name not in sys.modules:
        with paused_garbage_collector():
            importlib.import_module(name)
            gc.freeze()  # later collections skip these objects too
    return sys.modules[name]


def _message_for_user(error: BaseException | None) -> str | None:
    """Return the message of the user's mistake behind an error, or None for a fault that needs its traceback.

    jsonargparse may have wrapped the mistake in errors of its own, so the causes are searched too.
    """
    if disk_full := out_of_space(error):
        return f"{disk_full.strerror}: nsai cannot write its files. Those that it had finished are whole."
    if out_of_memory(error):
        advice = getattr(error, "__notes__", ["Use less data or a smaller model, or a machine with more memory."])
        return " ".join(["Memory ran out.", *advice])
    while error is not None:
        if isinstance(error, UserError):
            return str(error)
        if isinstance(error, OSError) and error.strerror:
            return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
        error = error.__cause__
    return None

"""Standard output and standard error for every command, with the control characters in a user's text escaped."""

import argparse
import contextlib
import logging
import sys
import traceback
import warnings
from types import TracebackType
from typing import Any, NoReturn, TextIO

from nsai.io.outline import printable_lines

_STYLES = {logging.WARNING: "yellow", logging.ERROR: "bold red"}
_format_warning = warnings.formatwarning


class CommandParser(argparse.ArgumentParser):
    """The parser of a light command. argparse repeats a wrong argument as it was given, so its errors are escaped."""

    def error(self, message: str) -> NoReturn:
        """Print the usage and the message, and exit."""
        super().error(printable_lines(message))


def set_up_standard_error() -> None:
    """Show nsai's notices, and escape what Python reports: the log records of any library, warnings and tracebacks."""
    notices = logging.getLogger("nsai")
    notices.handlers = [_Notices()]
    notices.setLevel(logging.INFO)
    logging.setLogRecordFactory(_PrintableRecord)
    warnings.formatwarning = lambda *parts, **options: printable_lines(_format_warning(*parts, **options))
    sys.excepthook = _print_traceback


def escaped_output() -> contextlib.AbstractContextManager[Any]:
    """Escape all that is printed to standard output. A Trainer cannot run in here, since its callbacks may draw."""
    return contextlib.redirect_stdout(_PrintableStream(sys.stdout))


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from rich.console import Console  # slow to import, and a light command seldom has a notice

        text, style = record.getMessage(), _STYLES.get(record.levelno)
        Console(stderr=True).print(text, style=style, markup=False, emoji=False, highlight=False, soft_wrap=True)


class _PrintableRecord(logging.LogRecord):
    def getMessage(self) -> str:  # noqa: N802
        return printable_lines(super().getMessage())


class _PrintableStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._stream.write(printable_lines(text))
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def isatty(self) -> bool:
        return False  # or argparse would colour its help, from Python 3.14


def _print_traceback(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    sys.stderr.write(printable_lines("".join(traceback.format_exception(kind, error, frames))))

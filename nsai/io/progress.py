"""Progress as plain log lines, which can be followed in a file as well as in a terminal."""

import logging
from collections.abc import Iterable, Iterator
from datetime import timedelta
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger(__name__)

_SHORTEST_WAIT = 5.0  # seconds
_LONGEST_WAIT = 60.0


class Pace:
    """Times a piece of work, and says when its next line is due.

    The first is due after five seconds. The wait then grows with the time that the work has taken, up to a minute.
    """

    def __init__(self) -> None:
        self._started = self._last_line = monotonic()

    def is_due(self) -> bool:
        """Say whether it is time for a line."""
        wait = min(max((self._last_line - self._started) / 4, _SHORTEST_WAIT), _LONGEST_WAIT)
        return monotonic() - self._last_line >= wait

    def report(self, text: str) -> None:
        """Log a line that ends with the time so far."""
        self._last_line = monotonic()
        log.info(f"{text} [{timedelta(seconds=round(self._last_line - self._started))}]")


def counted(done: int, total: float | None) -> str:
    """Write ``3 of 1,000``, or only ``3`` if the total is unknown or infinite."""
    return f"{done:,}" if total is None or not 0 <= total < float("inf") else f"{done:,} of {int(total):,}"


def with_progress(items: Iterable[T], title: str, total: int | None = None, start: int = 0) -> Iterator[T]:
    """Yield the items, and log how many are done now and then. Work of under five seconds logs nothing.

    Args:
        items: The work to do.
        title: What the lines start with, such as ``"Decoding images"``.
        total: How many there are in all, if that is known.
        start: How many were done before the first of ``items``.
    """
    pace = Pace()
    for done, item in enumerate(items, start + 1):
        yield item
        if pace.is_due():
            pace.report(f"{title}: {counted(done, total)}")

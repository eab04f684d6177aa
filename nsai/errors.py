"""The exception for a user's mistakes, and helpers that build its messages."""

import difflib
import errno
import re
from collections.abc import Iterable

# torch has an error type only for CUDA's allocator. For those of the CPU and of MPS, and for libraries that allocate
# for themselves, it raises a plain RuntimeError.
_NO_MEMORY = re.compile(
    r"out of memory|DefaultCPUAllocator|std::bad_alloc|Cannot allocate memory|Invalid buffer size|_STATUS_ALLOC_FAILED"
)


class UserError(Exception):
    """A mistake in a file, a setting or the knowledge. The command line shows it without a traceback."""


def require(condition: bool, message: str) -> None:
    """Raise a `UserError` with this message unless the condition holds."""
    if not condition:
        raise UserError(message)


def out_of_space(error: BaseException | None) -> OSError | None:
    """Search an exception's chain for a full disk or quota, which torch hides behind an error of its own.

    Returns:
        The ``OSError`` that reports it, or ``None`` if there is none.
    """
    while error is not None:
        if isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}:
            return error
        error = error.__context__
    return None


def out_of_memory(error: BaseException | None) -> bool:
    """Say whether an exception's chain holds a failure to allocate memory, on the host or on a GPU."""
    while error is not None:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return True
        if isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error)):
            return True
        error = error.__context__
    return False


def suggestion(word: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """Suggest the known word that is most similar to a misspelt one, ignoring case.

    Args:
        word: What the user wrote.
        known: The valid words.
        likeness: The least similarity, from 0 to 1, that is worth a suggestion.

    Returns:
        ``" Did you mean 'x'?"``, to be appended to a message, or an empty string if no word is similar enough.
    """
    folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=likeness)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def sentence(cause: object) -> str:
    """Return the text of ``cause``, with a full stop added unless it already ends a sentence."""
    text = str(cause)
    return text if text.endswith((".", "?")) else f"{text}."

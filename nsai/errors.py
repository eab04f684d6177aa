"""How nsai tells users about their own mistakes."""

import difflib
import errno
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in a file, a setting or the knowledge. The command line shows it without a traceback."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise UserError(message)


def out_of_space(error: BaseException | None) -> OSError | None:
    """The full disk behind an error, if there is one. torch reports it as an error of its own."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}:
            return error
        error = error.__context__
    return None


def suggestion(word: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence that names the nearest known word, or nothing where none is near."""
    folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=likeness)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def sentence(cause: object) -> str:
    text = str(cause)
    return text if text.endswith((".", "?")) else f"{text}."

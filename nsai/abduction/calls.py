"""Call the methods of a user's knowledge, and turn their mistakes into messages that say what to fix."""

import reprlib
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from nsai.abduction.knowledge import KnowledgeBase, Symbol
from nsai.abduction.results import plain_symbols
from nsai.errors import UserError, require

T = TypeVar("T")


def call(method: Callable[..., T], *arguments: Any) -> T:
    """Return ``method(*arguments)``.

    Raises:
        UserError: If the method raises. The message gives the file, the line and the arguments.
    """
    try:
        return method(*arguments)
    except UserError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        if frame.filename == __file__:  # the method was never entered
            raise UserError(f"{method.__qualname__} has the wrong parameters ({error}). The first is `self`.") from None
        shown_arguments = ", ".join(map(reprlib.repr, arguments))
        raise UserError(
            f"{frame.filename}, line {frame.lineno}: {method.__qualname__}({shown_arguments}) raised "
            f"{type(error).__name__}: {error}. nsai asks about every reading of every length in the data; "
            "return None for one that is impossible."
        ) from error


def symbol_indices(knowledge: KnowledgeBase) -> dict[Symbol, int]:
    """Map each of the knowledge's symbols to its index among the network's outputs.

    Symbols must differ as text too, because data files and checkpoints name them by their text.
    """
    name = type(knowledge).__name__
    symbols = plain_symbols(knowledge.symbols)
    require(len(symbols) > 0, f"{name} has no symbols. List them in the class, as in `symbols = range(10)`.")
    indices = {symbol: index for index, symbol in enumerate(symbols)}
    distinct = len(indices) == len(set(map(str, symbols))) == len(symbols)
    require(distinct, f"{name}.symbols repeats a symbol: {reprlib.repr(symbols)}. List each once.")
    return indices


def slot_alphabets(knowledge: KnowledgeBase, indices: dict[Symbol, int], length: int) -> list[list[int]]:
    """List, for each slot of an example of this length, the sorted indices of the symbols that can stand there."""
    alphabets = []
    for slot in range(length):
        alphabet = plain_symbols(call(knowledge.alphabet, slot, length))
        unknown = [symbol for symbol in alphabet if symbol not in indices]
        require(
            not unknown,
            f"{type(knowledge).__name__}.alphabet({slot}, {length}) gives {reprlib.repr(unknown)}, "
            "which `symbols` does not list. Add them there.",
        )
        alphabets.append(sorted({indices[symbol] for symbol in alphabet}))
    return alphabets

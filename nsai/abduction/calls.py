"""Calls into users' knowledge, with its failures turned into messages."""

import reprlib
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nsai.abduction.knowledge import KnowledgeBase, Symbol
from nsai.errors import UserError, require

T = TypeVar("T")


def call(method: Callable[..., T], *arguments: Any) -> T:
    try:
        return method(*arguments)
    except UserError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        shown = ", ".join(map(reprlib.repr, arguments))
        if place.filename == __file__:  # the call itself failed
            raise UserError(f"{method.__qualname__} has the wrong parameters ({error}). The first is `self`.") from None
        raise UserError(
            f"{place.filename}, line {place.lineno}: {method.__qualname__}({shown}) raised "
            f"{type(error).__name__}: {error}. nsai asks about every reading of every length in the data; "
            "return None for one that is impossible."
        ) from error


def symbol_indices(knowledge: KnowledgeBase) -> dict[Symbol, int]:
    name = type(knowledge).__name__
    symbols = list(knowledge.symbols)
    require(len(symbols) > 0, f"{name} has no symbols. List them in the class, as in `symbols = range(10)`.")
    indices = {symbol: index for index, symbol in enumerate(symbols)}
    distinct = len(indices) == len(set(map(str, symbols))) == len(symbols)
    require(distinct, f"{name}.symbols repeats a symbol: {reprlib.repr(symbols)}. List each once.")
    return indices


def slot_alphabets(knowledge: KnowledgeBase, indices: dict[Symbol, int], length: int) -> list[list[int]]:
    """For each slot, the indices of the symbols that can stand there."""

    def lookup(slot: int, alphabet: Sequence[Symbol]) -> list[int]:
        strangers = [symbol for symbol in alphabet if symbol not in indices]
        require(
            not strangers,
            f"{type(knowledge).__name__}.alphabet({slot}, {length}) gives {reprlib.repr(strangers)}, "
            "which `symbols` does not list. Add them there.",
        )
        return sorted({indices[symbol] for symbol in alphabet})

    return [lookup(slot, list(call(knowledge.alphabet, slot, length))) for slot in range(length)]

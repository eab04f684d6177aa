"""Compile a plain function by calling it on every reading of one length."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from nsai.abduction.calls import call
from nsai.abduction.graph import Graph, minimal_graphs
from nsai.abduction.knowledge import KnowledgeBase, Result, Symbol
from nsai.abduction.results import ResultIndex, plain
from nsai.errors import require
from nsai.io.progress import Pace, counted

_READINGS_PER_CHUNK = 1024


class Enumeration:
    """An inverted index from each result to the readings of one length that give it.

    A reading is stored as one integer, its *rank* in the Cartesian product of the slots' alphabets. That is a
    mixed-radix number with one digit per slot, so ranks sort as the readings do.

    Args:
        knowledge: Its ``deduce`` is called once per reading, here in the constructor.
        symbols: All symbols, in the order of the network's outputs.
        alphabets: For each slot, the indices of the symbols that can stand there, in ascending order.
    """

    def __init__(self, knowledge: KnowledgeBase, symbols: Sequence[Symbol], alphabets: Sequence[Sequence[int]]) -> None:
        self._alphabets = [np.array(alphabet, np.int32) for alphabet in alphabets]

        # Each distinct result gets the next id when it is first looked up. There may be millions, so no Python
        # code runs per result.
        result_ids: defaultdict[Result, int] = defaultdict(itertools.count().__next__)
        results = itertools.chain.from_iterable(_deduce_all(knowledge, symbols, alphabets))
        result_id_by_rank = np.fromiter(map(result_ids.__getitem__, results), np.intp)
        result_ids.default_factory = None  # a counter cannot be copied or pickled
        self._result_ids = result_ids

        # The readings that give result n have the ranks `_ranks[_bounds[n] : _bounds[n + 1]]`.
        self._ranks = result_id_by_rank.argsort(kind="stable")
        self._bounds = np.append(0, np.bincount(result_id_by_rank).cumsum())
        self._result_index = ResultIndex(result_ids, knowledge.tolerance)

    def graphs(self, results: Sequence[Result | None]) -> Iterator[Graph]:
        """Give, for each result, the graph of the readings that produce it. ``None`` admits every possible reading."""
        return minimal_graphs(map(self._consistent_readings, results))

    def _consistent_readings(self, result: Result | None) -> NDArray[np.int32]:
        """Return ``[slots, readings]`` symbol indices, in lexicographic order."""
        parts = [self._ranks[:0]]  # `np.concatenate` needs an array even when nothing matches
        for match in self._result_index.matching(result):
            result_id = self._result_ids[match]
            parts.append(self._ranks[self._bounds[result_id] : self._bounds[result_id + 1]])
        ranks = np.sort(np.concatenate(parts))

        readings = np.empty((len(self._alphabets), len(ranks)), np.int32)
        for slot, alphabet in reversed(list(enumerate(self._alphabets))):
            ranks, digits = np.divmod(ranks, len(alphabet))
            readings[slot] = alphabet[digits]
        return readings


def _deduce_all(
    knowledge: KnowledgeBase, symbols: Sequence[Symbol], alphabets: Sequence[Sequence[int]]
) -> Iterator[list[Result | None]]:
    """Yield the results of all readings in order of rank, in chunks so that checks and progress cost little."""
    name = type(knowledge).__name__
    slot_symbols = [[symbols[index] for index in alphabet] for alphabet in alphabets]
    readings = map(list, itertools.product(*slot_symbols))
    results = map(plain, map(call, itertools.repeat(knowledge.deduce), readings))

    title = f"Enumerating {name}, length {len(alphabets)}"
    total = math.prod(map(len, alphabets))
    result_types: set[type] = set()
    pace, done = Pace(), 0
    while chunk := list(itertools.islice(results, _READINGS_PER_CHUNK)):
        result_types |= set(map(type, chunk)) - {type(None)}
        _check_result_types(name, result_types)
        done += len(chunk)
        if pace.is_due():
            pace.report(f"{title}: {counted(done, total)} readings")
        yield chunk


def _check_result_types(name: str, result_types: set[type]) -> None:
    for result_type in result_types:
        require(
            issubclass(result_type, Hashable),
            f"{name}.deduce returns a {result_type.__name__}. "
            "A result must be a number, a string, a truth value or a tuple of them.",
        )
    require(
        bool not in result_types or len(result_types) == 1,  # False == 0, so the two could not be told apart
        f"{name}.deduce returns both truth values and other results. "
        "Return None, not False, for an impossible reading.",
    )

"""Compile a plain function by asking it about every reading."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from nsai.abduction.calls import call
from nsai.abduction.graph import Graph, graphs_of
from nsai.abduction.knowledge import KnowledgeBase, Result, Symbol
from nsai.abduction.results import ResultIndex, plain
from nsai.errors import require

_READINGS_A_TURN = 1024


class Enumeration:
    """All readings of one length, grouped by their result. A reading is its position in the alphabets' product."""

    def __init__(self, knowledge: KnowledgeBase, symbols: Sequence[Symbol], alphabets: Sequence[Sequence[int]]) -> None:
        self._alphabets = [np.array(alphabet, np.int32) for alphabet in alphabets]
        self._groups: dict[Result, int] = defaultdict(itertools.count().__next__)
        results = itertools.chain.from_iterable(_results(knowledge, symbols, alphabets))
        group = np.fromiter(map(self._groups.__getitem__, results), np.intp)
        self._readings, self._ends = group.argsort(kind="stable"), np.append(0, np.bincount(group).cumsum())
        self._index = ResultIndex(self._groups, knowledge.tolerance)

    def graphs(self, results: Sequence[Result | None]) -> Iterator[Graph]:
        return graphs_of(map(self._consistent, results))

    def _consistent(self, result: Result | None) -> NDArray[np.int32]:
        groups = map(self._groups.__getitem__, self._index.matching(result))
        parts = (self._readings[self._ends[group] : self._ends[group + 1]] for group in groups)
        positions = np.sort(np.concatenate([self._readings[:0], *parts]))
        symbols = np.empty((len(self._alphabets), len(positions)), np.int32)
        for slot, alphabet in reversed(list(enumerate(self._alphabets))):
            positions, places = np.divmod(positions, len(alphabet))
            symbols[slot] = alphabet[places]
        return symbols


def _results(
    knowledge: KnowledgeBase, symbols: Sequence[Symbol], alphabets: Sequence[Sequence[int]]
) -> Iterator[list[Result | None]]:
    """Some at a time, so that the checks and the progress bar cost nothing beside the user's function."""
    name, kinds = type(knowledge).__name__, set[type]()
    readings = map(list, itertools.product(*([symbols[index] for index in alphabet] for alphabet in alphabets)))
    results = map(plain, map(call, itertools.repeat(knowledge.deduce), readings))
    title, total = f"Enumerating {name}, length {len(alphabets)}", math.prod(map(len, alphabets))
    with tqdm(total=total, desc=title, unit=" readings", unit_scale=True, delay=0.3, leave=False) as bar:
        while some := list(itertools.islice(results, _READINGS_A_TURN)):
            kinds |= set(map(type, some)) - {type(None)}
            for kind in kinds:
                require(
                    issubclass(kind, Hashable),
                    f"{name}.deduce returns a {kind.__name__}. "
                    "A result must be a number, a string, a truth value or a tuple of them.",
                )
            require(
                bool not in kinds or len(kinds) == 1,  # False == 0, so the two could not be told apart
                f"{name}.deduce returns both truth values and other results. "
                "Return None, not False, for an impossible reading.",
            )
            bar.update(len(some))
            yield some

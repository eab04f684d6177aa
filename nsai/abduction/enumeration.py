"""Compile a plain function by asking it about every reading."""

import itertools
import math
from array import array
from collections import defaultdict
from collections.abc import Hashable, Sequence

from tqdm import tqdm

from nsai.abduction.calls import call
from nsai.abduction.graph import Graph, graph_of
from nsai.abduction.knowledge import KnowledgeBase, Result, Symbol
from nsai.abduction.results import ResultIndex, plain
from nsai.errors import UserError, require


class Enumeration:
    """All readings of one length, grouped by their result."""

    def __init__(self, knowledge: KnowledgeBase, symbols: Sequence[Symbol], alphabets: Sequence[Sequence[int]]) -> None:
        name = type(knowledge).__name__
        readings = tqdm(
            itertools.product(*([symbols[index] for index in alphabet] for alphabet in alphabets)),
            total=math.prod(map(len, alphabets)),
            desc=f"Enumerating {name}, length {len(alphabets)}",
            unit=" readings",
            unit_scale=True,
            delay=0.3,
            leave=False,
        )
        self._alphabets = alphabets
        self._readings: dict[Result, array[int]] = defaultdict(lambda: array("q"))
        kinds = set()
        for position, reading in enumerate(readings):
            result = plain(call(knowledge.deduce, list(reading)))
            if result is None:
                continue
            if type(result) not in kinds:
                require(
                    isinstance(result, Hashable),
                    f"{name}.deduce returns a {type(result).__name__}. "
                    "A result must be a number, a string, a truth value or a tuple of them.",
                )
                kinds.add(type(result))
            self._readings[result].append(position)
        if bool in kinds and len(kinds) > 1:  # False == 0, so the two could not be told apart
            raise UserError(
                f"{name}.deduce returns both truth values and other results. "
                "Return None, not False, for an impossible reading."
            )
        self._index = ResultIndex(self._readings, knowledge.tolerance)

    def graph(self, result: Result | None) -> Graph:
        groups = (self._readings[match] for match in self._index.matching(result))
        return graph_of(itertools.chain.from_iterable(groups), self._alphabets)

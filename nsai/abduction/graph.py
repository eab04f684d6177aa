"""The compiled form of all knowledge: a layered graph whose paths are the consistent readings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

START, END = 0, 1
STEP, SLOT, SYMBOL, SOURCE, TARGET = range(5)


class Graph(NamedTuple):
    """Each path from node ``START`` to node ``END`` is one reading, and each reading has one path.

    Attributes:
        edges: ``[5, edges]``, with rows ``STEP``, ``SLOT``, ``SYMBOL``, ``SOURCE`` and ``TARGET``.
            An edge at step t leaves a node that t symbols lead to.
        nodes: How many node numbers are in use.
    """

    edges: NDArray[np.int32]
    nodes: int


def edge_array(edges: Sequence[Sequence[int]], fields: int = 5) -> NDArray[np.int32]:
    return np.array(edges, dtype=np.int32).reshape(-1, fields).T.copy()


NO_READING = Graph(edge_array([]), nodes=2)


def graph_of(readings: Iterable[int], alphabets: Sequence[Sequence[int]]) -> Graph:
    """The smallest graph that holds exactly these readings.

    Args:
        readings: Each reading's position in ``itertools.product(*alphabets)``.
        alphabets: For each slot, the indices of its symbols.
    """
    edges: list[tuple[int, ...]] = []
    nodes = 2
    node_after = dict.fromkeys(sorted(readings), END)
    for slot, alphabet in reversed(list(enumerate(alphabets))):
        continuations = defaultdict(list)
        for prefix, node in node_after.items():
            shorter, last = divmod(prefix, len(alphabet))
            continuations[shorter].append((alphabet[last], node))
        # Prefixes that can continue in the same ways share a node.
        first = nodes if slot else START
        merged: dict[tuple[tuple[int, int], ...], int] = {}
        node_after = {
            prefix: merged.setdefault(tuple(ways), first + len(merged)) for prefix, ways in continuations.items()
        }
        edges += [(slot, slot, symbol, node, to) for ways, node in merged.items() for symbol, to in ways]
        nodes += len(merged) if slot else 0
    return Graph(edge_array(edges), nodes)

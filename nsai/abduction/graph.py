"""The compiled form of all knowledge: a layered graph whose paths are the consistent readings."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

START, END = 0, 1
STEP, SLOT, SYMBOL, SOURCE, TARGET = range(5)
_SYMBOLS_AT_ONCE = 1_000_000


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


def graphs_of(sets: Iterable[NDArray[np.int32]]) -> Iterator[Graph]:
    """For each set of readings, the smallest graph that holds exactly those.

    Args:
        sets: ``[slots, readings]`` symbol indices, in lexical order, with as many slots in each.
    """
    together, size = [], 0
    for readings in sets:
        together.append(readings)
        if (size := size + readings.size) > _SYMBOLS_AT_ONCE:
            yield from _merged(together)
            together, size = [], 0
    yield from _merged(together) if size else [NO_READING] * len(together)


def _merged(sets: Sequence[NDArray[np.int32]]) -> Iterator[Graph]:
    """From the last slot to the first, prefixes that can continue in the same ways come to share a node."""
    symbols = np.concatenate(sets, axis=1)
    owner = np.arange(len(sets), dtype=np.int32).repeat([readings.shape[1] for readings in sets])
    shared = np.full(len(owner), -1)  # the slots that a reading has in common with the one before, in its set
    shared[1:] = np.where(owner[1:] == owner[:-1], (symbols[:, 1:] != symbols[:, :-1]).argmax(axis=0), -1)
    prefixes, targets = np.arange(len(owner)), np.full(len(owner), END)  # a prefix is its first reading
    nodes, layers = np.full(len(sets), 2), []
    for slot in reversed(range(len(symbols))):
        ways = np.stack([owner[prefixes], symbols[slot, prefixes], targets], axis=1, dtype=np.int32)
        opens = shared[prefixes] < slot
        starts, parent = opens.nonzero()[0], opens.cumsum() - 1
        twin = _first_alike(ways, starts)
        is_new, owners = twin == np.arange(len(twin)), ways[starts, 0]
        added = np.bincount(owners[is_new], minlength=len(sets))
        number = (nodes - added.cumsum() + added)[owners] + is_new.cumsum()[twin] - 1
        prefixes, targets = prefixes[starts], number if slot else np.full_like(number, START)
        nodes += added * bool(slot)
        (own, symbol, target), source = ways[kept := is_new[parent]].T, targets[parent[kept]]
        layers.append(np.stack([*[np.full_like(own, slot)] * 2, symbol, source, target, own], dtype=np.int32))
    edges = np.concatenate(layers, axis=1)
    ends = np.bincount(edges[-1], minlength=len(sets)).cumsum()
    return map(Graph, np.split(edges[:-1].take(edges[-1].argsort(kind="stable"), axis=1), ends[:-1], 1), nodes.tolist())


def _first_alike(rows: NDArray[np.int32], starts: NDArray[np.intp]) -> NDArray[np.intp]:
    """For each run of rows, the number of the first run that equals it."""
    data, bounds = rows.tobytes(), (np.append(starts, len(rows)) * rows[0].nbytes).tolist()
    runs = [data[start:end] for start, end in itertools.pairwise(bounds)]
    return np.fromiter(map(dict[bytes, int]().setdefault, runs, itertools.count()), np.intp)

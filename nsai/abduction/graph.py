"""The compiled form of knowledge: an acyclic deterministic finite automaton (DFA) that accepts consistent readings.

A *reading* assigns one symbol to each slot of an example. The readings that give one result are a finite language,
and a `Graph` is a DFA for it. `nsai.abduction.inference` sums or maximises over its paths, at a cost that is linear
in the number of edges, so the DFA should be small.

`minimal_graphs` builds the minimal DFA of an explicit list of readings, by Revuz's algorithm. It starts from the trie
(prefix tree) of the readings, and works from the last layer to the first. Two nodes of a layer are merged if they have
the same transitions, that is, the same symbols into the same already merged nodes. For 0 0 1, 0 1 0 and 1 0 0::

    START ─0─ a ─0─ c ─1─ END
      │       └──1─ d ─0─ END       d and e have the same transitions, so they become one node.
      └────1─ b ─0─ e ─0─ END       a and b still differ after that, so they stay apart.

The trie is never stored. The readings are sorted, so each of its nodes is a run of consecutive readings.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

START, END = 0, 1  # the initial node and the only accepting node of every graph
STEP, SLOT, SYMBOL, SOURCE, TARGET = range(5)  # the rows of `Graph.edges`

_SYMBOLS_PER_CHUNK = 1_000_000


class Graph(NamedTuple):
    """A layered DFA. Each path from ``START`` to ``END`` spells one reading, and no reading has two paths.

    Attributes:
        edges: ``[5, edges]``. An edge goes from node ``SOURCE`` to node ``TARGET``, and puts ``SYMBOL`` in ``SLOT``.
            ``STEP`` is its layer, counted from ``START``. It differs from ``SLOT`` only where stepwise knowledge
            takes the slots out of order.
        nodes: The number of nodes, ``START`` and ``END`` included. They are numbered from 0.
    """

    edges: NDArray[np.int32]
    nodes: int


def edge_array(edges: Sequence[Sequence[int]], fields: int = 5) -> NDArray[np.int32]:
    """Turn a list of edges, which may be empty, into a contiguous ``[fields, edges]`` array."""
    return np.array(edges, dtype=np.int32).reshape(-1, fields).T.copy()


NO_READING = Graph(edge_array([]), nodes=2)
"""The graph that accepts nothing."""


def minimal_graphs(languages: Iterable[NDArray[np.int32]]) -> Iterator[Graph]:
    """Build the minimal DFA of each set of readings.

    Small sets are minimised together, so that they share NumPy's overhead per call.

    Args:
        languages: Each is a ``[slots, readings]`` array of symbol indices. Its readings must be distinct and in
            lexicographic order. All must have the same number of slots.

    Yields:
        One graph per set, in order.
    """
    chunk = []
    size = 0
    for readings in languages:
        chunk.append(readings)
        size += readings.size
        if size > _SYMBOLS_PER_CHUNK:
            yield from _minimize(chunk)
            chunk, size = [], 0
    if size:
        yield from _minimize(chunk)
    else:
        yield from itertools.repeat(NO_READING, len(chunk))


def _minimize(languages: Sequence[NDArray[np.int32]]) -> Iterator[Graph]:
    """Minimise the tries of several sets of readings at once. At least one set must have a reading."""
    symbols = np.concatenate(languages, axis=1)  # [slots, readings]
    graph_ids = np.arange(len(languages), dtype=np.int32).repeat([readings.shape[1] for readings in languages])
    common_prefix = _common_prefix_lengths(symbols, graph_ids)
    node_counts = np.full(len(languages), 2)  # so far, each graph has only START and END

    # These two describe the trie's edges in the current layer: the first reading that passes through each edge,
    # and the DFA node that the edge leads to. In the last layer, every reading has an edge of its own.
    first_readings = np.arange(len(graph_ids))
    targets = np.full(len(graph_ids), END)

    layers = []
    for slot in reversed(range(len(symbols))):
        # [edges, 3]. The graph id is part of a transition, so that nodes of different graphs are never merged.
        transitions = np.stack(
            [graph_ids[first_readings], symbols[slot, first_readings], targets], axis=1, dtype=np.int32
        )

        # Consecutive edges leave the same trie node as long as their readings agree on all earlier slots.
        starts_node = common_prefix[first_readings] < slot
        first_edges = starts_node.nonzero()[0]  # [trie nodes]
        trie_sources = starts_node.cumsum() - 1  # [edges]

        # Trie nodes with the same transitions are equivalent. The first of them represents them all.
        representatives = _first_equal_runs(transitions, first_edges)
        is_representative = representatives == np.arange(len(first_edges))
        if slot == 0:
            dfa_nodes = np.full(len(first_edges), START)
        else:
            dfa_nodes = _allocate_nodes(is_representative, transitions[first_edges, 0], node_counts)[representatives]

        kept = is_representative[trie_sources]
        graph_id, symbol, target = transitions[kept].T
        source = dfa_nodes[trie_sources[kept]]
        step = np.full_like(graph_id, slot)  # the slots are taken in order, so this row is both STEP and SLOT
        layers.append(np.stack([step, step, symbol, source, target, graph_id], dtype=np.int32))

        # Each trie node of this layer is the target of exactly one edge of the layer before.
        first_readings = first_readings[first_edges]
        targets = dfa_nodes

    table = np.concatenate(layers, axis=1)
    return _split_into_graphs(table[:-1], table[-1], node_counts)


def _common_prefix_lengths(symbols: NDArray[np.int32], graph_ids: NDArray[np.int32]) -> NDArray[np.intp]:
    """Count the leading slots that each reading shares with the one before it. A graph's first reading gets -1."""
    first_difference = (symbols[:, 1:] != symbols[:, :-1]).argmax(axis=0)
    same_graph = graph_ids[1:] == graph_ids[:-1]
    lengths = np.full(len(graph_ids), -1)
    lengths[1:] = np.where(same_graph, first_difference, -1)
    return lengths


def _first_equal_runs(rows: NDArray[np.int32], starts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Cut ``rows`` into runs that begin at ``starts``, and give for each run the index of the first equal run."""
    # The runs differ in length, which `np.unique` cannot handle, so they are hashed as bytes.
    data = rows.tobytes()
    bounds = (np.append(starts, len(rows)) * rows[0].nbytes).tolist()
    runs = [data[start:end] for start, end in itertools.pairwise(bounds)]
    first_index: dict[bytes, int] = {}
    return np.fromiter(map(first_index.setdefault, runs, range(len(runs))), np.intp)


def _allocate_nodes(
    is_new: NDArray[np.bool_], graph_ids: NDArray[np.int32], node_counts: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Give each new node the next free number of its graph, and update ``node_counts`` in place.

    Args:
        is_new: ``[candidates]``, which of them become nodes.
        graph_ids: ``[candidates]``, in ascending order.
        node_counts: ``[graphs]``, how many nodes each graph has so far.

    Returns:
        ``[candidates]`` node numbers. Those of the candidates that are not new mean nothing.
    """
    added = np.bincount(graph_ids[is_new], minlength=len(node_counts))
    added_to_earlier_graphs = added.cumsum() - added
    rank_among_new = is_new.cumsum() - 1
    numbers = rank_among_new + (node_counts - added_to_earlier_graphs)[graph_ids]
    node_counts += added
    return numbers


def _split_into_graphs(
    edges: NDArray[np.int32], graph_ids: NDArray[np.int32], node_counts: NDArray[np.intp]
) -> Iterator[Graph]:
    """Group ``[5, edges]`` by the graph that each edge belongs to."""
    sorted_edges = edges.take(graph_ids.argsort(kind="stable"), axis=1)
    ends = np.bincount(graph_ids, minlength=len(node_counts)).cumsum()
    return map(Graph, np.split(sorted_edges, ends[:-1], axis=1), node_counts.tolist())

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsai.abduction import graph
from nsai.abduction.graph import END, START, minimal_graphs

READINGS = st.sets(st.tuples(*[st.integers(0, 2)] * 4), max_size=30).map(sorted)


def paths(edges, node):
    if node == END:
        return [()]
    return [
        (symbol, *rest) for _, _, symbol, source, target in edges if source == node for rest in paths(edges, target)
    ]


@given(st.lists(READINGS, max_size=5), st.sampled_from([10, 10**6]))
def test_each_graph_accepts_its_own_readings_once_and_is_minimal(sets, chunk_size):
    """By the Myhill-Nerode theorem, the minimal DFA has one node for each distinct set of endings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "_SYMBOLS_PER_CHUNK", chunk_size)
        graphs = list(minimal_graphs(np.array(readings, np.int32).reshape(-1, 4).T for readings in sets))
    for readings, made in zip(sets, graphs, strict=True):
        assert sorted(paths(made.edges.T.tolist(), START)) == readings
        prefixes = {reading[:size] for reading in readings for size in (1, 2, 3)}
        endings = {frozenset(one[len(start) :] for one in readings if one[: len(start)] == start) for start in prefixes}
        assert made.nodes == len(endings) + 2

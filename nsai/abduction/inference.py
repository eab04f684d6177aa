"""Exact inference on a batch of graphs, by the forward-backward or the Viterbi algorithm of `nsai.logic.paths`.

A reading z has the weight w(z) = ∏ᵢ w(i, zᵢ) over its slots i, which is the product of the edge weights along its path.
The marginal of a symbol in a slot is the total probability of the edges that put it there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsai.abduction.graph import END, NO_READING, SLOT, SOURCE, START, STEP, SYMBOL, TARGET, Graph
from nsai.logic.paths import Layer, LayeredGraph, Paths
from nsai.transfer import to_device


class Abduction(NamedTuple):
    """The result of abduction on a batch: what each example's symbols can be, given its result.

    Attributes:
        posterior: ``[batch, slots, symbols]``. Soft inference gives each slot's marginal over the consistent
            readings. Hard inference gives the most probable consistent reading, one-hot. It is zero on padding,
            and for an example that has no consistent reading.
        log_weight: ``[batch]``, the log of the total weight of the consistent readings or, in hard inference, of
            the weight of the best one. It is ``-inf`` where there is none.
    """

    posterior: Tensor
    log_weight: Tensor

    @property
    def explained(self) -> Tensor:
        """Tell, as a ``[batch]`` mask, which examples have a consistent reading."""
        return self.log_weight > -torch.inf


class _BatchedGraph(NamedTuple):
    """The disjoint union of a batch's graphs, with its edges sorted by step so that each layer is one slice."""

    weight_indices: Tensor  # [edges], each edge's index into the flattened [batch, slots, symbols] weights
    sources: Tensor  # [edges]
    targets: Tensor  # [edges]
    node_offsets: Tensor  # [batch], the number of each graph's first node
    layer_sizes: list[int]  # the number of edges in each layer
    nodes: int


@torch.no_grad()
def infer(graphs: Sequence[Graph], log_weights: Tensor, hard: bool = False) -> Abduction:
    """Sum, or maximise, the weights of the readings that each example's graph accepts.

    Args:
        graphs: One graph per example.
        log_weights: ``[batch, slots, symbols]``. They need not be normalised, and ``-inf`` rules a symbol out.
        hard: Whether to find the best reading (Viterbi) in place of the marginals (forward-backward).

    Returns:
        The posterior and the log-weight of each example.
    """
    graph = _batch_graphs(graphs, log_weights)
    if not graph.layer_sizes:
        return Abduction(torch.zeros_like(log_weights), log_weights.new_full((len(graphs),), -torch.inf))

    # One value per edge, which the passes overwrite in place: first log w(e), then P(e | source), at last P(e).
    values = log_weights.flatten().index_select(0, graph.weight_indices)
    sizes = graph.layer_sizes
    sources, targets = graph.sources.split_with_sizes(sizes), graph.targets.split_with_sizes(sizes)
    paths = Paths(LayeredGraph(graph.sources, list(map(Layer, sources, targets, sources)), sizes), values)

    log_beta = log_weights.new_full((graph.nodes,), -torch.inf)
    log_beta.index_fill_(0, graph.node_offsets + END, 0)
    if hard:
        paths.viterbi(log_beta)
    else:
        paths.sum_product(log_beta)

    start_nodes = graph.node_offsets + START
    paths.spread(torch.zeros_like(log_beta).index_fill_(0, start_nodes, 1))

    posterior = log_weights.new_zeros(log_weights.numel()).scatter_add_(0, graph.weight_indices, values)
    return Abduction(posterior.view(log_weights.shape), log_beta.gather(0, start_nodes))


def _batch_graphs(graphs: Sequence[Graph], log_weights: Tensor) -> _BatchedGraph:
    """Join the graphs in NumPy and copy them to the weights' device, so that the host never waits for a size."""
    _, slots, symbols = log_weights.shape
    edges = np.concatenate([graph.edges for graph in graphs or [NO_READING]], axis=1)
    edge_counts = [graph.edges.shape[1] for graph in graphs]
    node_offsets = np.cumsum([0, *(graph.nodes for graph in graphs)])

    weight_offset = np.repeat(np.arange(len(graphs)) * (slots * symbols), edge_counts)  # [edges]
    node_offset = np.repeat(node_offsets[:-1], edge_counts)  # [edges]
    weight_index = weight_offset + (edges[SLOT] * symbols + edges[SYMBOL])
    table = np.stack([weight_index, node_offset + edges[SOURCE], node_offset + edges[TARGET]])

    # On integers of at most 16 bits, NumPy's stable sort is a radix sort, which takes linear time.
    by_step = np.argsort(edges[STEP].astype(np.min_scalar_type(slots)), kind="stable")
    weight_indices, sources, targets = to_device(torch.from_numpy(table.take(by_step, axis=1)), log_weights.device)
    return _BatchedGraph(
        weight_indices=weight_indices,
        sources=sources,
        targets=targets,
        node_offsets=to_device(torch.from_numpy(node_offsets[:-1]), log_weights.device),
        layer_sizes=np.bincount(edges[STEP]).tolist(),
        nodes=int(node_offsets[-1]),
    )

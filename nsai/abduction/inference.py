"""Exact inference over a batch of graphs, in log space."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsai.abduction.graph import END, NO_READING, SLOT, SOURCE, START, STEP, SYMBOL, TARGET, Graph
from nsai.transfer import to_device


class Abduction(NamedTuple):
    """What the knowledge makes of a batch.

    Attributes:
        posterior: ``[batch, slots, symbols]``. Soft: each slot's marginal over the consistent readings.
            Hard: the most probable consistent reading, one-hot. Zero where there is none, and on padding.
        log_weight: ``[batch]``. Soft: the log of the total weight of the consistent readings.
            Hard: that of the best one. ``-inf`` where there is none.
    """

    posterior: Tensor
    log_weight: Tensor

    @property
    def explained(self) -> Tensor:
        """``[batch]``, whether any reading is consistent."""
        return self.log_weight > -torch.inf


class _Union(NamedTuple):
    """A batch's graphs as one, with the edges sorted by step."""

    cells: Tensor  # [edges], each edge's place in the flattened [batch, slots, symbols]
    sources: Tensor  # [edges]
    targets: Tensor  # [edges]
    offsets: Tensor  # [batch], each graph's first node
    step_sizes: list[int]
    nodes: int


@torch.no_grad()
def infer(graphs: Sequence[Graph], log_weights: Tensor, hard: bool = False) -> Abduction:
    """Weigh each reading by the product of its symbols' weights, and sum or maximise over a graph's readings.

    A backward pass finds the weight of all that follows each node, which gives each edge its share of
    the node that it leaves. A forward pass then sends one unit of flow along those shares.

    Args:
        graphs: One an example.
        log_weights: ``[batch, slots, symbols]``. They need not be normalised; ``-inf`` rules a symbol out.
        hard: Whether to keep only the best reading.
    """
    union = _unite(graphs, log_weights)
    if not union.step_sizes:
        return Abduction(torch.zeros_like(log_weights), log_weights.new_full((len(graphs),), -torch.inf))
    sources, targets = union.sources.split(union.step_sizes), union.targets.split(union.step_sizes)
    edge_values = log_weights.take(union.cells)
    steps = list(zip(edge_values.split(union.step_sizes), sources, targets, strict=True))

    ahead = log_weights.new_full((union.nodes,), -torch.inf).index_fill_(0, union.offsets + END, 0)
    share = (_best_shares if hard else _soft_shares)(steps, edge_values, union.sources, ahead)

    flow = torch.zeros_like(ahead).index_fill_(0, union.offsets + START, 1)
    for edge_flow, source, target in zip(share.split(union.step_sizes), sources, targets, strict=True):
        flow.scatter_add_(0, target, edge_flow.mul_(flow.gather(0, source)))
    posterior = log_weights.new_zeros(log_weights.numel()).scatter_add_(0, union.cells, share)
    return Abduction(posterior.view(log_weights.shape), ahead.gather(0, union.offsets + START))


def _soft_shares(steps: list[tuple[Tensor, Tensor, Tensor]], values: Tensor, sources: Tensor, ahead: Tensor) -> Tensor:
    """Fill ``ahead`` by log-sum-exp, and give each edge its part of the sum. Overwrites ``values``."""
    peak = torch.full_like(ahead, torch.finfo(ahead.dtype).min)  # finite, so that a dead end gives no NaN
    total = torch.zeros_like(ahead)
    for value, source, target in reversed(steps):
        value.add_(ahead.gather(0, target))
        shift = peak.scatter_reduce_(0, source, value, "amax").gather(0, source)
        total.scatter_add_(0, source, value.sub_(shift).exp_())
        ahead.scatter_(0, source, total.gather(0, source).log_().add_(shift))
    return values.div_(total.clamp_min_(1).gather(0, sources))


def _best_shares(steps: list[tuple[Tensor, Tensor, Tensor]], values: Tensor, sources: Tensor, ahead: Tensor) -> Tensor:
    """Fill ``ahead`` by max, and give all of a node to its first best edge. Overwrites ``values``."""
    for value, source, target in reversed(steps):
        ahead.scatter_reduce_(0, source, value.add_(ahead.gather(0, target)), "amax")
    count = len(values)
    edge = torch.arange(count, device=values.device)
    best = edge.where((values == ahead.gather(0, sources)) & (values > -torch.inf), count)
    first = edge.new_full(ahead.shape, count).scatter_reduce_(0, sources, best, "amin")
    return (first.gather(0, sources) == edge).to(values.dtype)


def _unite(graphs: Sequence[Graph], log_weights: Tensor) -> _Union:
    # On the host, so that the device is never asked for a size.
    _, slots, symbols = log_weights.shape
    edges = np.concatenate([graph.edges for graph in graphs or [NO_READING]], axis=1)
    counts = [graph.edges.shape[1] for graph in graphs]
    offsets = np.cumsum([0, *(graph.nodes for graph in graphs)])
    first_cell = np.repeat(np.arange(len(graphs)) * (slots * symbols), counts)
    first_node = np.repeat(offsets[:-1], counts)
    cells = first_cell + (edges[SLOT] * symbols + edges[SYMBOL])
    fields = np.stack([cells, first_node + edges[SOURCE], first_node + edges[TARGET]])
    by_step = np.argsort(edges[STEP].astype(np.min_scalar_type(slots)), kind="stable")  # a radix sort
    cell, source, target = to_device(torch.from_numpy(fields.take(by_step, axis=1)), log_weights.device)
    starts = to_device(torch.from_numpy(offsets[:-1]), log_weights.device)
    return _Union(cell, source, target, starts, np.bincount(edges[STEP]).tolist(), int(offsets[-1]))

"""Sums or maximises over the paths of a layered graph: the forward-backward algorithm, and the Viterbi algorithm.

A path's weight is the product of its edges' weights. Both algorithms make the same two passes over the layers:

1. The backward pass computes β(u), the total weight of the paths from node u to an end. With β = 1 at the ends,

       β(u) = Σ w(e)·β(v)   over the edges e from u to some v.

   It also gives each edge its transition probability, P(e | u) = w(e)·β(v) / β(u). Viterbi takes the maximum in place
   of the sum, and gives probability 1 to the best edge of each node.
2. The forward pass starts with some probability at the first nodes, and multiplies it along the edges. That gives the
   probability that the path uses each edge, which is also the derivative of log β by the edge's log-weight.

The backward pass works in log space. The forward pass need not, because it only handles normalised probabilities.

Values are ``[edges]`` or ``[nodes]`` for the disjoint union of a batch's graphs, as abduction has them. They are
``[edges, batch]`` or ``[nodes, batch]`` for one graph that a whole batch shares.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Layer(NamedTuple):
    """Some edges that can be computed at once: all the edges of some nodes, which lead only to later layers."""

    sources: Tensor  # [edges]
    targets: Tensor  # [edges]
    nodes: Tensor  # the nodes among the sources, with or without repeats


class LayeredGraph(NamedTuple):
    """An acyclic graph whose edges are sorted by layer, so that each layer is one slice of a tensor of values."""

    sources: Tensor  # [edges]
    layers: Sequence[Layer]
    layer_sizes: list[int]  # the number of edges in each layer


class Paths:
    """One batch's passes through a graph: first `sum_product` or `viterbi`, then `spread`. All work in place.

    Args:
        graph: The graph.
        values: One per edge: first log w(e), then P(e | source), and at last the mass that flows along the edge.
    """

    def __init__(self, graph: LayeredGraph, values: Tensor) -> None:
        self.values = values
        self._sources = graph.sources
        self._exp_: Callable[[Tensor], Tensor] = Tensor.exp_
        layers = graph.layers
        if values.ndim > 1:
            self._sources = _beside(graph.sources, values)
            self._exp_ = _exp_by_exp2_
            layers = [Layer(*(_beside(indices, values) for indices in layer)) for layer in layers]
        self._layers = list(zip(values.split_with_sizes(graph.layer_sizes), layers, strict=True))

    def sum_product(self, log_beta: Tensor) -> None:
        """Run the backward pass by log-sum-exp. ``log_beta`` starts as 0 at the ends, and ``-inf`` at other nodes."""
        # Log-sum-exp subtracts each node's maximum. That starts finite, or a dead end would give -inf - -inf = NaN.
        maxima = torch.full_like(log_beta, torch.finfo(log_beta.dtype).min)
        sums = torch.zeros_like(log_beta)
        for scores, (sources, targets, nodes) in reversed(self._layers):
            scores.add_(log_beta.gather(0, targets))
            shift = maxima.scatter_reduce_(0, sources, scores, "amax").gather(0, sources)
            sums.scatter_add_(0, sources, self._exp_(scores.sub_(shift)))
            if nodes is not sources:
                shift = maxima.gather(0, nodes)
            log_beta.scatter_(0, nodes, sums.gather(0, nodes).log_().add_(shift))
        # A node's best edge adds exp(0) = 1 to its sum, so the clamp changes only dead ends, where it avoids 0 / 0.
        self.values.div_(sums.clamp_min_(1).gather(0, self._sources))

    def viterbi(self, log_beta: Tensor) -> None:
        """Do as `sum_product` does, by maximum. Each node's best edge gets probability 1."""
        for scores, (sources, targets, _) in reversed(self._layers):
            scores.add_(log_beta.gather(0, targets))
            log_beta.scatter_reduce_(0, sources, scores, "amax")
        is_best = (self.values == log_beta.gather(0, self._sources)) & (self.values > -torch.inf)
        self.values.copy_(first_in_group(is_best, self._sources, log_beta.shape))

    def spread(self, node_mass: Tensor) -> None:
        """Run the forward pass. ``node_mass`` has what starts at each node, and gains what arrives there."""
        for flows, (sources, targets, _) in self._layers:
            flows.mul_(node_mass.gather(0, sources))
            node_mass.scatter_add_(0, targets, flows)


def first_in_group(mask: Tensor, groups: Tensor, shape: Sequence[int]) -> Tensor:
    """Keep only the first true row of each group, which breaks ties.

    Args:
        mask: ``[rows]`` or ``[rows, batch]``.
        groups: The group of each element of ``mask``.
        shape: ``[groups]`` or ``[groups, batch]``.
    """
    no_row = mask.shape[0]
    rows = torch.arange(no_row, dtype=torch.int32, device=mask.device)  # MPS may have no int64 "amin"
    if mask.ndim > 1:
        rows = _beside(rows, mask)
    first = rows.new_full(shape, no_row).scatter_reduce_(0, groups, rows.where(mask, no_row), "amin")
    return first.gather(0, groups) == rows


def _beside(indices: Tensor, values: Tensor) -> Tensor:
    """Repeat indices along the batch dimension of ``values``, as a view."""
    return indices.unsqueeze(1).expand(-1, values.shape[1])


def _exp_by_exp2_(values: Tensor) -> Tensor:
    """Exponentiate in place. On a CPU, this is several times faster than ``exp_`` where many values are -inf."""
    return values.mul_(1 / math.log(2)).exp2_()

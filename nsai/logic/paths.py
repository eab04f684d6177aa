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
from collections.abc import Sequence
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


def sum_product(graph: LayeredGraph, values: Tensor, log_beta: Tensor) -> None:
    """Run the backward pass by log-sum-exp, in place.

    Args:
        graph: The graph.
        values: The edges' log-weights, which become their transition probabilities.
        log_beta: 0 at the ends and ``-inf`` at the other nodes, which get their log β.
    """
    # Log-sum-exp subtracts each node's maximum. That starts finite, or a dead end would give -inf - -inf = NaN.
    maxima = torch.full_like(log_beta, torch.finfo(log_beta.dtype).min)
    sums = torch.zeros_like(log_beta)
    for scores, (sources, targets, nodes) in reversed(_by_layer(graph, values)):
        scores.add_(log_beta.index_select(0, targets))
        owners = _beside(sources, scores)
        shift = maxima.scatter_reduce_(0, owners, scores, "amax").index_select(0, sources)
        sums.scatter_add_(0, owners, _exp_(scores.sub_(shift)))
        if nodes is not sources:
            shift = maxima.index_select(0, nodes)
        totals = sums.index_select(0, nodes).log_().add_(shift)
        log_beta.scatter_(0, _beside(nodes, totals), totals)
    # A node's best edge adds exp(0) = 1 to its sum, so the clamp changes only dead ends, where it avoids 0 / 0.
    values.div_(sums.clamp_min_(1).index_select(0, graph.sources))


def viterbi(graph: LayeredGraph, values: Tensor, log_beta: Tensor) -> None:
    """Do as `sum_product` does, by maximum. ``values`` becomes 1 on each node's best edge, and 0 on the others."""
    for scores, (sources, targets, _) in reversed(_by_layer(graph, values)):
        scores.add_(log_beta.index_select(0, targets))
        log_beta.scatter_reduce_(0, _beside(sources, scores), scores, "amax")
    is_best = (values == log_beta.index_select(0, graph.sources)) & (values > -torch.inf)
    values.copy_(first_in_group(is_best, graph.sources, len(log_beta)))


def spread(graph: LayeredGraph, values: Tensor, node_mass: Tensor) -> None:
    """Run the forward pass, in place.

    Args:
        graph: The graph.
        values: The edges' transition probabilities, which become the mass that flows along each.
        node_mass: The mass that starts at each node, to which the mass that arrives there is added.
    """
    for flows, (sources, targets, _) in _by_layer(graph, values):
        flows.mul_(node_mass.index_select(0, sources))
        node_mass.scatter_add_(0, _beside(targets, flows), flows)


def first_in_group(mask: Tensor, groups: Tensor, group_count: int) -> Tensor:
    """Keep only the first true row of each group, which breaks ties. ``groups`` has each row's group."""
    rows = _beside(torch.arange(len(mask), dtype=torch.int32, device=mask.device), mask)  # MPS has no int64 "amin"
    first = rows.new_full((group_count, *mask.shape[1:]), len(mask))
    first.scatter_reduce_(0, _beside(groups, mask), rows.where(mask, len(mask)), "amin")
    return first.index_select(0, groups) == rows


def _by_layer(graph: LayeredGraph, values: Tensor) -> list[tuple[Tensor, Layer]]:
    """Pair each layer with a view of its edges' values."""
    return list(zip(values.split(graph.layer_sizes), graph.layers, strict=True))


def _beside(indices: Tensor, values: Tensor) -> Tensor:
    """Repeat ``[rows]`` indices along the batch dimension of ``values``, if it has one."""
    return indices if values.ndim == 1 else indices[:, None].expand_as(values)


def _exp_(values: Tensor) -> Tensor:
    """Exponentiate in place. On a CPU, ``exp2`` is several times faster on a batch, most of all where it has -inf."""
    return values.exp_() if values.ndim == 1 else values.mul_(1 / math.log(2)).exp2_()

"""Evaluates a decision diagram on a batch, with gradients, on the device and in the precision of its input."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nsai.logic.diagram import TRUE, Diagram
from nsai.logic.paths import Layer, LayeredGraph, Paths, first_in_group


class Posterior(NamedTuple):
    """What the outcomes can be, given that a root is true.

    Attributes:
        outcomes: ``[batch, outcomes]``. It is 0 throughout a row in which the root is impossible.
        log_probability: ``[batch]``, that of the root, or of the most probable world.
    """

    outcomes: Tensor
    log_probability: Tensor


class Evaluator:
    """Computes the probabilities of a diagram's roots from those of the outcomes.

    Every method takes a ``[batch, outcomes]`` tensor, in which the probabilities of each choice must add up to 1. A
    gradient is right for every change that keeps those sums, so compute the input by a softmax, or as ``p, 1 - p``.
    Half precision is raised to float32. An evaluator holds no parameters, and can be copied and pickled.
    """

    def __init__(self, diagram: Diagram) -> None:
        self.diagram = diagram
        self._by_device: dict[torch.device, _Indices] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluator, (self.diagram,)

    def from_logs(self, log_probabilities: Tensor) -> Tensor:
        """Give the ``[batch, roots]`` log-probabilities. This is the fastest way to train.

        An impossible root is ``-inf``, and passes no gradient.
        """
        return _FromLogs.apply(*self._prepare(log_probabilities))  # type: ignore[no-untyped-call]

    def from_probabilities(self, probabilities: Tensor, log: bool = False) -> Tensor:
        """Give the ``[batch, roots]`` probabilities, or with ``log`` their logarithms.

        The gradient is right even where an input is exactly 0 or 1, which a logarithm before `from_logs` would lose.
        """
        return _FromProbabilities.apply(*self._prepare(probabilities), log)  # type: ignore[no-untyped-call]

    @torch.no_grad()
    def posterior(self, log_probabilities: Tensor, roots: Tensor) -> Posterior:
        """Give each outcome's probability, given that a root is true. ``roots`` is ``[batch]``: each row's root."""
        log_probabilities, indices = self._prepare(log_probabilities)
        table = log_probabilities.T
        paths, log_beta = indices.downwards.start(table)
        paths.sum_product(log_beta)
        return indices.condition(paths, log_beta, roots, prior=table.exp())

    @torch.no_grad()
    def most_probable(self, log_probabilities: Tensor, roots: Tensor) -> Posterior:
        """Find the most probable world in which a root is true, as one-hot outcomes. ``roots`` is ``[batch]``."""
        log_probabilities, indices = self._prepare(log_probabilities)
        table = log_probabilities.T
        # A path takes the likeliest outcome of each choice that it skips. Dividing by that makes skipping free.
        maxima = table.new_full((indices.choice_count, table.shape[1]), -torch.inf)
        choices = indices.choices[:, None].expand_as(table)
        table = table - maxima.scatter_reduce_(0, choices, table, "amax").gather(0, choices)
        paths, log_beta = indices.downwards.start(table)
        paths.viterbi(log_beta)
        likeliest = first_in_group(table == 0, choices, maxima.shape).to(table.dtype)
        world, relative = indices.condition(paths, log_beta, roots, prior=likeliest)
        return Posterior(world, relative + maxima.sum(dim=0))

    def _prepare(self, inputs: Tensor) -> tuple[Tensor, "_Indices"]:
        if inputs.ndim != 2 or inputs.shape[1] != len(self.diagram.choices):
            raise ValueError(f"The input must be [batch, {len(self.diagram.choices)}], not {list(inputs.shape)}.")
        if inputs.device not in self._by_device:
            self._by_device[inputs.device] = _Indices(self.diagram, inputs.device)
        return inputs.to(torch.promote_types(inputs.dtype, torch.float32)), self._by_device[inputs.device]


class _Edges:
    """Weighted edges on a device, sorted into layers. Paths end at node ``end``, and layers of low rank come first."""

    def __init__(self, edges: NDArray[np.int64], ranks: NDArray[np.int64], end: int, device: torch.device) -> None:
        edges = edges[:, np.lexsort((edges[0], ranks[edges[0]]))]  # the rows are sources, targets and columns
        self.sources, self.targets, self.columns = torch.from_numpy(np.ascontiguousarray(edges)).to(device)
        sizes = np.unique(ranks[edges[0]], return_counts=True)[1].tolist()
        nodes = edges[0, np.diff(edges[0], prepend=-1) != 0]
        node_counts = np.unique(ranks[nodes], return_counts=True)[1].tolist()
        parts = (
            self.sources.split(sizes),
            self.targets.split(sizes),
            torch.from_numpy(nodes).to(device).split(node_counts),
        )
        self.graph = LayeredGraph(self.sources, list(map(Layer, *parts)), sizes)
        self._node_count, self._end = len(ranks), end

    def start(self, table: Tensor) -> tuple[Paths, Tensor]:
        """From ``[columns, batch]`` log-weights, prepare a backward pass and its table of log β."""
        log_beta = table.new_full((self._node_count, table.shape[1]), -torch.inf)
        log_beta[self._end] = 0
        return Paths(self.graph, table.contiguous().index_select(0, self.columns)), log_beta


class _Indices:
    """A diagram's index tensors on one device."""

    def __init__(self, diagram: Diagram, device: torch.device) -> None:
        self._diagram, self._device = diagram, device
        self._edges = np.stack([diagram.sources, diagram.targets, diagram.columns])
        self.downwards = _Edges(self._edges, -diagram.heights, TRUE, device)
        self.roots = torch.from_numpy(diagram.roots).to(device)
        self.choices = torch.from_numpy(diagram.choices).to(device)
        self.choice_count = int(diagram.choices.max(initial=-1)) + 1

    @cached_property
    def upwards(self) -> _Edges:
        """The reversed diagram. It ends in a new node, with an edge from each root that takes a further column."""
        heights, roots = self._diagram.heights, self._diagram.roots
        columns = len(self.choices) + np.arange(len(roots))
        from_roots = np.stack([roots, np.full_like(roots, len(heights)), columns])
        edges = np.concatenate([self._edges[[1, 0, 2]], from_roots], axis=1)
        return _Edges(edges, np.append(heights, 0), len(heights), self._device)

    def sum_by_outcome(self, values: Tensor) -> Tensor:
        """Add up ``[edges, batch]`` values into ``[outcomes, batch]``."""
        return values.new_zeros(len(self.choices), values.shape[1]).index_add_(0, self.downwards.columns, values)

    def condition(self, paths: Paths, log_beta: Tensor, roots: Tensor, prior: Tensor) -> Posterior:
        """Follow the transitions from each row's root. A choice that a path skips keeps its ``prior``."""
        starts = self.roots.index_select(0, roots)[None]  # [1, batch]
        paths.spread(torch.zeros_like(log_beta).scatter_(0, starts, 1))
        on_path = self.sum_by_outcome(paths.values)
        tested = on_path.new_zeros(self.choice_count, len(roots)).index_add_(0, self.choices, on_path)
        outcomes = on_path + prior * (1 - tested).clamp_min(0).index_select(0, self.choices)
        log_probability = log_beta.gather(0, starts)[0]
        return Posterior(outcomes.T * (log_probability > -torch.inf)[:, None], log_probability)


def _require_first_order() -> None:
    if torch.is_grad_enabled():  # `once_differentiable` would let a Hessian come out as zeros
        raise RuntimeError("A decision diagram has no second derivatives, so it cannot run with create_graph=True.")


class _FromLogs(torch.autograd.Function):
    """The derivative of log β by an edge's log-weight is the probability that the path uses that edge."""

    @staticmethod
    def forward(context: Any, log_probabilities: Tensor, indices: _Indices) -> Tensor:
        paths, log_beta = indices.downwards.start(log_probabilities.T)
        paths.sum_product(log_beta)
        context.save_for_backward(paths.values)
        context.indices, context.node_count = indices, len(log_beta)
        return log_beta.index_select(0, indices.roots).T.contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        _require_first_order()
        indices, flows = context.indices, context.saved_tensors[0].clone()
        mass = flows.new_zeros(context.node_count, len(gradient)).index_add_(0, indices.roots, gradient.T)
        Paths(indices.downwards.graph, flows).spread(mass)
        return indices.sum_by_outcome(flows).T, None


class _FromProbabilities(torch.autograd.Function):
    """The derivative of β(root) by the weight of an edge from u to v is α(u)·β(v).

    α(u) is the total weight of the paths from the root to u. That needs no division, so a weight may be 0.
    """

    @staticmethod
    def forward(context: Any, probabilities: Tensor, indices: _Indices, log: bool) -> Tensor:
        table = probabilities.T.clamp_min(0).log()  # 1 - p - q may be below 0 by rounding
        paths, log_beta = indices.downwards.start(table)
        paths.sum_product(log_beta)
        context.save_for_backward(table, log_beta)
        context.indices, context.log = indices, log
        results = log_beta.index_select(0, indices.roots).T.contiguous()
        return results if log else results.exp()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        _require_first_order()
        indices, (table, log_beta) = context.indices, context.saved_tensors
        # Each root starts with its own gradient. Log space has no signs, so the batch is doubled, one half per sign.
        seeds = torch.cat([gradient.T, -gradient.T], dim=1).clamp_min_(0).log_()
        if context.log:
            log_roots = log_beta.index_select(0, indices.roots).repeat(1, 2)
            seeds = (seeds - log_roots).where(log_roots > -torch.inf, -torch.inf)
        paths, log_alpha = indices.upwards.start(torch.cat([table.repeat(1, 2), seeds]))
        paths.sum_product(log_alpha)
        edges = indices.downwards
        log_alphas = log_alpha.index_select(0, edges.sources).unflatten(1, (2, len(gradient)))  # [edges, 2, batch]
        positive, negative = log_alphas.add_(log_beta.index_select(0, edges.targets)[:, None]).exp_().unbind(1)
        return indices.sum_by_outcome(positive - negative).T, None, None

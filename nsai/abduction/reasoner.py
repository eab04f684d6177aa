"""The reasoner, which does abduction for a whole batch from knowledge of any form.

For each length of example, the knowledge is compiled in one of three ways:

- Stepwise knowledge is unrolled (`Unrolling`). That is exact at any length.
- A plain function with few enough readings is called on all of them (`Enumeration`). That is exact too.
- Any other function is tested only on the most probable readings (`ApproximateSearch`).

Each of them turns a result into a `Graph` of the consistent readings, on which `infer` computes the posterior.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

import torch
from torch import Tensor

from nsai.abduction.approximate_search import ApproximateSearch
from nsai.abduction.calls import call, slot_alphabets, symbol_indices
from nsai.abduction.enumeration import Enumeration
from nsai.abduction.graph import NO_READING, Graph
from nsai.abduction.inference import Abduction, infer
from nsai.abduction.knowledge import KnowledgeBase, Result, Symbol, require_instance
from nsai.abduction.results import matches, plain
from nsai.abduction.unrolling import Unrolling
from nsai.errors import require

log = logging.getLogger(__name__)

_MAX_CACHED_EDGES = 50_000_000  # a gigabyte of graphs

_GraphBuilder: TypeAlias = Enumeration | Unrolling | ApproximateSearch
# A length, a result and the result's type. 3 and 3.0 are equal keys, but only 3.0 is matched with a tolerance.
_GraphKey: TypeAlias = tuple[int, Result, type]


@dataclass(frozen=True)
class SearchLimits:
    """Settings that decide when a plain function is searched instead of enumerated, and how widely.

    Args:
        max_readings: The most readings of one length to enumerate. A function with more is searched.
        top_k: How many of each slot's most probable symbols a search tries.
        budget: The most readings that a search tries per example.
        max_searched: The most readings of one length to search among. A function with more is refused.
    """

    max_readings: int = 2_000_000
    top_k: int = 4
    budget: int = 1024
    max_searched: float = 1e24

    def __post_init__(self) -> None:
        require(min(self.top_k, self.budget) >= 1, f"top_k and budget must be at least 1 in {self}.")


class Reasoner:
    """Answers questions about a knowledge base: which readings give a result, and which result a reading gives.

    The knowledge is compiled when a length or a result is first met. What is compiled stays in this object and is
    never cached on disk, because no fingerprint can tell that arbitrary Python has changed. After changing the
    knowledge, make a new reasoner. A reasoner can be deep-copied and pickled whenever its knowledge can.

    Args:
        knowledge: What the readings must satisfy.
        limits: When a plain function is searched instead of enumerated.

    Attributes:
        symbols: The knowledge's symbols, in the order of the network's outputs.
    """

    def __init__(self, knowledge: KnowledgeBase, limits: SearchLimits | None = None) -> None:
        require_instance(knowledge)
        self.knowledge = knowledge
        self._indices = symbol_indices(knowledge)
        self.symbols = list(self._indices)
        limits = limits or SearchLimits()
        # The strictest comes first. Only knowledge with preferred rules has more than one.
        self._attempts = [_CompiledKnowledge(attempt, self._indices, limits) for attempt in knowledge.attempts()]
        self._alphabets: dict[int, list[frozenset[int]]] = {}

    @torch.no_grad()
    def abduce(
        self,
        log_weights: Tensor,
        results: Sequence[Result | None],
        lengths: Sequence[int] | None = None,
        hard: bool = False,
    ) -> Abduction:
        """Find what each example's symbols can be, given its result.

        The posterior of a reading z is proportional to ``exp(Σᵢ log_weights[i, zᵢ])`` if the knowledge deduces the
        example's result from z, and is zero otherwise. No gradient flows through it.

        Args:
            log_weights: ``[batch, slots, symbols]``, usually log-probabilities. ``-inf`` rules a symbol out.
            results: One result per example. ``None`` admits every possible reading.
            lengths: How many slots each example uses; by default all. An example of length 0 is skipped, and
                comes back unexplained.
            hard: Whether to give the most probable consistent reading in place of the marginals.

        Returns:
            The ``[batch, slots, symbols]`` posterior, and the ``[batch]`` log-weight of the consistent readings.
        """
        shape = (len(results), *log_weights.shape[1:2], len(self.symbols))
        if log_weights.shape != shape:
            raise ValueError(f"log_weights must be [batch, slots, symbols] = {shape}, not {log_weights.shape}.")
        log_weights = log_weights.to(torch.promote_types(log_weights.dtype, torch.float32))
        if lengths is None:
            lengths = [log_weights.shape[1]] * len(results)

        strictest, *fallbacks = self._attempts
        # The shortcut reads the argmax on the host, which on an accelerator would mean waiting for the device.
        if hard and not fallbacks and log_weights.is_cpu:
            return self._best_trying_argmax_first(log_weights, results, lengths)

        found = infer(strictest.graphs(log_weights, results, lengths), log_weights, hard)
        for fallback in fallbacks:
            remaining = _skipping(lengths, found.explained.tolist())
            retry = infer(fallback.graphs(log_weights, results, remaining), log_weights, hard)
            # An example is explained by at most one of the two. The other has zeros and -inf for it.
            found = Abduction(found.posterior + retry.posterior, found.log_weight.maximum(retry.log_weight))
        return found

    def _best_trying_argmax_first(
        self, log_weights: Tensor, results: Sequence[Result | None], lengths: Sequence[int]
    ) -> Abduction:
        """Do hard abduction, but run Viterbi only on the examples whose argmax reading is inconsistent.

        No reading can beat the argmax, and once the network is trained that is mostly consistent.
        """
        maxima, argmax = log_weights.max(dim=-1)  # [batch, slots]
        solved = [
            length > 0 and self.explains(reading[:length], result)
            for reading, result, length in zip(argmax.tolist(), results, lengths, strict=True)
        ]
        graphs = self._attempts[0].graphs(log_weights, results, _skipping(lengths, solved))
        others = infer(graphs, log_weights, hard=True)

        solved_lengths = [length if is_solved else 0 for length, is_solved in zip(lengths, solved, strict=True)]
        slots = torch.arange(argmax.shape[1], device=argmax.device)
        uses_argmax = slots < argmax.new_tensor(solved_lengths)[:, None]  # [batch, slots]
        argmax_log_weight = maxima.where(uses_argmax, 0).sum(dim=1)
        log_weight = argmax_log_weight.where(uses_argmax.any(dim=1), others.log_weight)
        uses_argmax &= (log_weight > -torch.inf)[:, None]  # every symbol of some slot may have been ruled out
        posterior = others.posterior.scatter_add_(2, argmax[..., None], uses_argmax[..., None].to(maxima.dtype))
        return Abduction(posterior, log_weight)

    def is_exact(self, lengths: Sequence[int]) -> bool:
        """Tell whether abduction is exact for all these lengths, which it is unless one needs a search."""
        builders = (self._attempts[-1].builder(length) for length in set(lengths) if length)
        return not any(isinstance(builder, ApproximateSearch) for builder in builders)

    def is_enumerated(self, length: int) -> bool:
        """Tell whether the knowledge is compiled for this length by calling it on every reading."""
        return isinstance(self._attempts[-1].builder(length), Enumeration)

    def alphabets(self, length: int) -> list[frozenset[int]]:
        """Return, for each slot of an example of this length, the indices of the symbols that can stand there."""
        if length not in self._alphabets:
            self._alphabets[length] = list(map(frozenset, slot_alphabets(self.knowledge, self._indices, length)))
        return self._alphabets[length]

    def deduce(self, reading: Sequence[int]) -> Result | None:
        """Return the result of a reading that is given as symbol indices, or ``None`` if it is impossible."""
        fits_alphabets = all(map(frozenset.__contains__, self.alphabets(len(reading)), reading))
        if not fits_alphabets:
            return None
        return plain(call(self.knowledge.deduce, [self.symbols[index] for index in reading]))

    def explains(self, reading: Sequence[int], result: Result | None) -> bool:
        """Tell whether a reading of symbol indices gives ``result``. Any possible reading explains ``None``."""
        return matches(self.deduce(reading), plain(result), self.knowledge.tolerance)

    def some_result(self, length: int) -> Result | None:
        """Return the result of an arbitrary possible reading, to show the type of the results, or ``None``."""
        weights = torch.rand(1, length, len(self.symbols), generator=torch.Generator().manual_seed(0))
        best = self.abduce(weights, [None], hard=True)
        return self.deduce(best.posterior[0].argmax(-1).tolist()) if best.explained else None


def _skipping(lengths: Sequence[int], skipped: Sequence[bool]) -> list[int]:
    """Set the skipped examples' lengths to 0, which gives them the empty graph."""
    return [0 if skip else length for length, skip in zip(lengths, skipped, strict=True)]


class _CompiledKnowledge:
    """One knowledge base, with a graph builder for each length and a cache of the graphs built so far."""

    def __init__(self, knowledge: KnowledgeBase, indices: dict[Symbol, int], limits: SearchLimits) -> None:
        self._knowledge = knowledge
        self._indices = indices
        self._limits = limits
        self._builders: dict[int, _GraphBuilder] = {}
        self._cache: dict[_GraphKey, Graph] = {}
        self._cached_edges = 0

    def graphs(self, log_weights: Tensor, results: Sequence[Result], lengths: Sequence[int]) -> list[Graph]:
        """Return the graph of each example's consistent readings. Only a search looks at ``log_weights``."""
        keys = [(length, result, type(result)) for length, result in zip(lengths, map(plain, results), strict=True)]
        graphs = [self._cache.get(key) if length else NO_READING for key, length in zip(keys, lengths, strict=True)]

        missing_rows_by_length: dict[int, list[int]] = defaultdict(list)
        for row, graph in enumerate(graphs):
            if graph is None:
                missing_rows_by_length[lengths[row]].append(row)

        for length, rows in missing_rows_by_length.items():
            builder = self.builder(length)
            missing_keys = [keys[row] for row in rows]
            if isinstance(builder, ApproximateSearch):
                built = list(builder.graphs([result for _, result, _ in missing_keys], log_weights[rows]))
            else:
                built = self._build_and_cache(builder, missing_keys)
            for row, graph in zip(rows, built, strict=True):
                graphs[row] = graph
        return cast(list[Graph], graphs)

    def builder(self, length: int) -> _GraphBuilder:
        """Return the builder for this length, compiling the knowledge on the first call."""
        if length not in self._builders:
            self._builders[length] = self._compile(length)
        return self._builders[length]

    def _build_and_cache(self, builder: Enumeration | Unrolling, keys: list[_GraphKey]) -> list[Graph]:
        """Return a graph per key. Each distinct one is built once, and cached unless the cache is full."""
        distinct_keys = list(dict.fromkeys(keys))
        results = [result for _, result, _ in distinct_keys]
        built = dict(zip(distinct_keys, builder.graphs(results), strict=True))
        if self._cached_edges < _MAX_CACHED_EDGES:
            self._cached_edges += sum(graph.edges.shape[1] for graph in built.values())
            self._cache.update(built)
        return [built[key] for key in keys]

    def _compile(self, length: int) -> _GraphBuilder:
        knowledge, limits = self._knowledge, self._limits
        symbols = list(self._indices)
        alphabets = slot_alphabets(knowledge, self._indices, length)
        if stepwise := knowledge.as_stepwise(length):
            return Unrolling(stepwise, symbols, alphabets)

        readings = math.prod(map(len, alphabets))
        if readings <= limits.max_readings:
            return Enumeration(knowledge, symbols, alphabets)

        size = f"{type(knowledge).__name__} has about 10^{math.log10(readings):.0f} readings of length {length}"
        require(
            readings <= limits.max_searched,
            f"{size}, too many to search (search.max_searched is {limits.max_searched:g}). "
            "Write it as a StepwiseKnowledgeBase, which is exact at any length.",
        )
        log.warning(
            f"{size}, too many to enumerate (the limit is {limits.max_readings:,}). Abduction is now approximate: it "
            f"tries the top {limits.top_k} symbols of each slot, at most {limits.budget:,} readings per "
            "example. A StepwiseKnowledgeBase is exact at any length."
        )
        return ApproximateSearch(knowledge, symbols, alphabets, limits.top_k, limits.budget)

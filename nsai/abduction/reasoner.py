"""Abduction for a whole batch, from knowledge of either form."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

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

_KEPT_EDGES = 50_000_000  # a gigabyte of graphs
_Key = tuple[int, Result, type]  # a length and a result, with its type, since 3 is exact and 3.0 is not


@dataclass(frozen=True)
class SearchLimits:
    """When a plain function is searched instead of enumerated, and how widely.

    Args:
        max_readings: The most readings of one length to enumerate.
        top_k: Past that, how many of each slot's most probable symbols to try.
        budget: Past that, the most readings to try for an example.
        max_searched: The most readings of one length to search among. Past that, the knowledge is refused.
    """

    max_readings: int = 2_000_000
    top_k: int = 4
    budget: int = 1024
    max_searched: float = 1e24

    def __post_init__(self) -> None:
        require(min(self.top_k, self.budget) >= 1, f"top_k and budget must be at least 1 in {self}.")


class Reasoner:
    """Compiles knowledge when a length or a result is first met, and abduces with it.

    What is compiled lives in this object alone. No fingerprint can tell that arbitrary Python has
    changed, so nothing is kept on disk; after changing the knowledge, make a new reasoner.
    """

    def __init__(self, knowledge: KnowledgeBase, limits: SearchLimits | None = None) -> None:
        require_instance(knowledge)
        self.knowledge = knowledge
        self._indices = symbol_indices(knowledge)
        self.symbols = list(self._indices)
        limits = limits or SearchLimits()
        self._attempts = [_Compiled(attempt, self._indices, limits) for attempt in knowledge.attempts()]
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

        Args:
            log_weights: ``[batch, slots, symbols]``, usually log-probabilities. ``-inf`` rules a symbol out.
            results: One an example. ``None`` admits every possible reading.
            lengths: How many slots each example uses; by default all.
            hard: Whether to give the most probable consistent reading in place of the marginals.
        """
        shape = (len(results), *log_weights.shape[1:2], len(self.symbols))
        if log_weights.shape != shape:
            raise ValueError(f"log_weights must be [batch, slots, symbols] = {shape}, not {log_weights.shape}.")
        log_weights = log_weights.to(torch.promote_types(log_weights.dtype, torch.float32))
        lengths = [log_weights.shape[1]] * len(results) if lengths is None else lengths
        strictest, *laxer = self._attempts
        if hard and not laxer and log_weights.is_cpu:  # elsewhere, the host would have to wait for the readings
            return self._best(log_weights, results, lengths)
        found = infer(strictest.graphs(log_weights, results, lengths), log_weights, hard)
        for attempt in laxer:
            explained = found.explained
            open_lengths = [0 if done else n for n, done in zip(lengths, explained.tolist(), strict=True)]
            retry = infer(attempt.graphs(log_weights, results, open_lengths), log_weights, hard)
            found = Abduction(found.posterior + retry.posterior, found.log_weight.maximum(retry.log_weight))
        return found

    def _best(self, log_weights: Tensor, results: Sequence[Result | None], lengths: Sequence[int]) -> Abduction:
        """Where the network's own reading is consistent, as it mostly is once trained, no other can beat it."""
        peaks, raw = log_weights.max(dim=-1)
        rows = zip(raw.tolist(), results, lengths, strict=True)
        settled = [length if length and self.explains(row[:length], result) else 0 for row, result, length in rows]
        open_lengths = [length - done for length, done in zip(lengths, settled, strict=True)]
        found = infer(self._attempts[0].graphs(log_weights, results, open_lengths), log_weights, hard=True)
        taken = torch.arange(raw.shape[1], device=raw.device) < raw.new_tensor(settled)[:, None]
        log_weight = peaks.where(taken, 0).sum(dim=1).where(taken.any(dim=1), found.log_weight)
        taken &= (log_weight > -torch.inf)[:, None]
        return Abduction(found.posterior.scatter_add_(2, raw[..., None], taken[..., None].to(peaks.dtype)), log_weight)

    def is_exact(self, lengths: Sequence[int]) -> bool:
        """Whether examples of these lengths are reasoned about in full, with no search."""
        return not any(
            isinstance(self._attempts[-1].form(length), ApproximateSearch) for length in set(lengths) if length
        )

    def is_enumerated(self, length: int) -> bool:
        return isinstance(self._attempts[-1].form(length), Enumeration)

    def alphabets(self, length: int) -> list[frozenset[int]]:
        """For each slot, the indices of the symbols that can stand there."""
        if length not in self._alphabets:
            self._alphabets[length] = list(map(frozenset, slot_alphabets(self.knowledge, self._indices, length)))
        return self._alphabets[length]

    def deduce(self, reading: Sequence[int]) -> Result | None:
        """The result of a reading given as symbol indices, or ``None`` if it is impossible."""
        if not all(map(frozenset.__contains__, self.alphabets(len(reading)), reading)):
            return None
        return plain(call(self.knowledge.deduce, [self.symbols[index] for index in reading]))

    def explains(self, reading: Sequence[int], result: Result | None) -> bool:
        return matches(self.deduce(reading), plain(result), self.knowledge.tolerance)

    def some_result(self, length: int) -> Result | None:
        """The result of some possible reading, which shows what kind of results the knowledge has."""
        weights = torch.rand(1, length, len(self.symbols), generator=torch.Generator().manual_seed(0))
        best = self.abduce(weights, [None], hard=True)
        return self.deduce(best.posterior[0].argmax(-1).tolist()) if best.explained else None


class _Compiled:
    """The graphs of one attempt."""

    def __init__(self, knowledge: KnowledgeBase, indices: dict[Symbol, int], limits: SearchLimits) -> None:
        self._knowledge, self._indices, self._limits = knowledge, indices, limits
        self._forms: dict[int, Enumeration | Unrolling | ApproximateSearch] = {}
        self._graphs: dict[_Key, Graph] = {}
        self._edges = 0

    def graphs(self, log_weights: Tensor, results: Sequence[Result], lengths: Sequence[int]) -> list[Graph]:
        keys = [(length, one, type(one)) for length, one in zip(lengths, map(plain, results), strict=True)]
        graphs = [self._graphs.get(key) if key[0] else NO_READING for key in keys]
        lacking: dict[int, list[int]] = defaultdict(list)
        for row in (row for row, graph in enumerate(graphs) if graph is None):
            lacking[lengths[row]].append(row)
        for length, rows in lacking.items():
            form, wanted = self.form(length), [keys[row] for row in rows]
            if isinstance(form, ApproximateSearch):
                made = form.graphs([result for _, result, _ in wanted], log_weights[rows])
            else:
                made = map(self._made(form, list(dict.fromkeys(wanted))).__getitem__, wanted)
            for row, graph in zip(rows, made, strict=True):
                graphs[row] = graph
        return cast(list[Graph], graphs)

    def _made(self, form: Enumeration | Unrolling, keys: list[_Key]) -> dict[_Key, Graph]:
        made = dict(zip(keys, form.graphs([result for _, result, _ in keys]), strict=True))
        if self._edges < _KEPT_EDGES:
            self._edges += sum(graph.edges.shape[1] for graph in made.values())
            self._graphs |= made
        return made

    def form(self, length: int) -> Enumeration | Unrolling | ApproximateSearch:
        if length not in self._forms:
            self._forms[length] = self._compile(length)
        return self._forms[length]

    def _compile(self, length: int) -> Enumeration | Unrolling | ApproximateSearch:
        knowledge, limits, symbols = self._knowledge, self._limits, list(self._indices)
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
            f"tries the top {limits.top_k} symbols of each slot, at most {limits.budget:,} readings an "
            "example. A StepwiseKnowledgeBase is exact at any length."
        )
        return ApproximateSearch(knowledge, symbols, alphabets, limits.top_k, limits.budget)

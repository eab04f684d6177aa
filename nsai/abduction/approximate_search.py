"""Approximate abduction for a function with too many readings to enumerate: test only the most probable ones."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nsai.abduction.calls import call
from nsai.abduction.graph import Graph, minimal_graphs
from nsai.abduction.knowledge import KnowledgeBase, Result, Symbol
from nsai.abduction.results import matches, plain


class ApproximateSearch:
    """Finds candidate readings by beam search, and keeps those that give the stated result.

    The candidates depend on the network's output, so these graphs cannot be cached.

    Args:
        knowledge: Its ``deduce`` is called on every candidate.
        symbols: All symbols, in the order of the network's outputs.
        alphabets: For each slot, the indices of the symbols that can stand there.
        top_k: How many of each slot's most probable symbols the candidates are made of.
        budget: The beam width, which is also the greatest number of candidates per example.
    """

    def __init__(
        self,
        knowledge: KnowledgeBase,
        symbols: Sequence[Symbol],
        alphabets: Sequence[Sequence[int]],
        top_k: int,
        budget: int,
    ) -> None:
        self._knowledge = knowledge
        self._symbols = np.fromiter(symbols, dtype=object)
        self._alphabets = alphabets
        self._top_k = top_k
        self._budget = budget

    def graphs(self, results: Sequence[Result | None], log_weights: Tensor) -> Iterator[Graph]:
        """Give each example the graph of its consistent candidates, from ``[batch, slots, symbols]`` weights."""
        return minimal_graphs(map(self._consistent_readings, results, log_weights.cpu()))

    def _consistent_readings(self, result: Result | None, log_weights: Tensor) -> NDArray[np.int32]:
        """Return ``[slots, readings]`` symbol indices, in lexicographic order."""
        candidates = self._beam_search(log_weights)
        is_consistent = [
            matches(plain(call(self._knowledge.deduce, reading)), result, self._knowledge.tolerance)
            for reading in self._symbols[candidates.T].tolist()
        ]
        readings = candidates.compress(is_consistent, axis=1)
        return readings[:, np.lexsort(readings[::-1])]  # `lexsort` takes its primary key last

    def _beam_search(self, log_weights: Tensor) -> NDArray[np.int32]:
        """Return the most probable readings, as ``[slots, readings]`` symbol indices.

        The slots are independent, so pruning the beam never loses one of the best ``budget`` readings.
        """
        scores = log_weights.new_zeros(1)  # [beam]
        beam = torch.zeros(0, 1, dtype=torch.long)  # [slots so far, beam], positions in each slot's alphabet
        for slot, alphabet in enumerate(self._alphabets):
            choices = min(self._top_k, len(alphabet))
            top = log_weights[slot, alphabet].topk(choices)
            extended = (scores[:, None] + top.values).flatten()  # [beam * choices]
            possible = int((extended > -torch.inf).sum())
            scores, kept = extended.topk(min(self._budget, possible))
            prefixes = beam[:, kept // choices]
            beam = torch.cat([prefixes, top.indices[kept % choices][None]])
        rows = [np.take(alphabet, positions) for alphabet, positions in zip(self._alphabets, beam.numpy(), strict=True)]
        return np.stack(rows, dtype=np.int32)

"""The stand-in for a function too large to enumerate: try only the readings that the network finds likely."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nsai.abduction.calls import call
from nsai.abduction.graph import Graph, graphs_of
from nsai.abduction.knowledge import KnowledgeBase, Result, Symbol
from nsai.abduction.results import matches, plain


class ApproximateSearch:
    """Tries the ``budget`` most probable readings made of each slot's ``top_k`` symbols."""

    def __init__(
        self,
        knowledge: KnowledgeBase,
        symbols: Sequence[Symbol],
        alphabets: Sequence[Sequence[int]],
        top_k: int,
        budget: int,
    ) -> None:
        self._knowledge, self._alphabets = knowledge, alphabets
        self._top_k, self._budget = top_k, budget
        self._symbols = np.fromiter(symbols, dtype=object)

    def graphs(self, results: Sequence[Result | None], log_weights: Tensor) -> Iterator[Graph]:
        """The consistent readings among those tried, given the examples' ``[batch, slots, symbols]`` weights."""
        return graphs_of(map(self._consistent, results, log_weights.cpu()))

    def _consistent(self, result: Result | None, log_weights: Tensor) -> NDArray[np.int32]:
        pairs = zip(self._alphabets, self._likely_places(log_weights), strict=True)
        tried = np.stack([np.take(*pair) for pair in pairs], dtype=np.int32)
        consistent = [
            matches(plain(call(self._knowledge.deduce, reading)), result, self._knowledge.tolerance)
            for reading in self._symbols[tried.T].tolist()
        ]
        found = tried.compress(consistent, axis=1)
        return found[:, np.lexsort(found[::-1])]

    def _likely_places(self, log_weights: Tensor) -> np.ndarray:
        """``[slots, readings]``, places in each slot's alphabet. Slots are independent, so the beam is exact."""
        scores, places = log_weights.new_zeros(1), torch.zeros(0, 1, dtype=torch.long)
        for slot, alphabet in enumerate(self._alphabets):
            top = log_weights[slot, alphabet].topk(min(self._top_k, len(alphabet)))
            extended = (scores[:, None] + top.values).flatten()
            scores, kept = extended.topk(min(self._budget, int((extended > -torch.inf).sum())))
            width = len(top.values)
            places = torch.cat([places[:, kept // width], top.indices[kept % width][None]])
        return places.numpy()

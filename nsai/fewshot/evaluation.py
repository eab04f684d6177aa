"""Scoring many episodes from images that were embedded once."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from nsai.fewshot.episodes import Trials

_NUMBERS_AT_ONCE = 2**21
_Z = 1.96

Classifier = Callable[[Tensor, Tensor, Tensor, int], Tensor]
"""From each episode's support, its labels, its queries and the way, to ``[episodes, queries, way]`` logits."""


class Scored(NamedTuple):
    trials: Trials
    predictions: Tensor  # [episodes, queries]

    @property
    def accuracy(self) -> Tensor:
        return self._right.mean()

    @property
    def interval(self) -> Tensor:
        """Half the width of the accuracy's 95% interval: over episodes, or Wilson's over the queries of a lone one."""
        episodes, queries = self._right.shape
        if episodes > 1:
            return _Z * self._right.mean(dim=1).std() / episodes**0.5
        return _Z * (queries * self.accuracy * (1 - self.accuracy) + _Z**2 / 4).sqrt() / (queries + _Z**2)

    @property
    def _right(self) -> Tensor:
        return (self.predictions == self.trials.query_labels).double()


def score(embeddings: Tensor, trials: Trials, classify: Classifier) -> Scored:
    """Classify each query of each episode, given the ``[images, ...]`` embeddings that the trials' ids name."""
    numbers = (trials.support.shape[1] + trials.query.shape[1]) * embeddings[0].numel()
    step = max(_NUMBERS_AT_ONCE * (1 if embeddings.is_cpu else 32) // numbers, 1)
    predictions = []
    for start in range(0, len(trials.query), step):
        part = trials.part(slice(start, start + step), embeddings.device)
        support, query = _rows(embeddings, part.support), _rows(embeddings, part.query)
        predictions.append(classify(support, part.support_labels, query, part.way).argmax(dim=-1))
    return Scored(trials, torch.cat(predictions).cpu())


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    """``table[ids]``, several times faster."""
    return table.index_select(0, ids.flatten()).unflatten(0, ids.shape)

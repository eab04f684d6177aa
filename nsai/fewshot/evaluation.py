"""Score many episodes from images that were embedded once."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from nsai.fewshot.episodes import Trials
from nsai.ratios import Count

_VALUES_PER_CHUNK = 2**21  # on a CPU
_ACCELERATOR_FACTOR = 32
_Z = 1.96  # the normal quantile of a 95% confidence interval

Classifier = Callable[[Tensor, Tensor, Tensor, int], Tensor]
"""A function ``classify(support, support_labels, query, way)`` that returns ``[episodes, queries, way]`` logits."""


class Scored(NamedTuple):
    """Evaluation episodes together with the label that was predicted for each query."""

    trials: Trials
    predictions: Tensor  # [episodes, queries]

    @property
    def accuracy(self) -> Tensor:
        """Return the fraction of all queries that were classified correctly."""
        return self._correct.mean()

    @property
    def interval(self) -> Tensor:
        """Return half the width of the accuracy's 95% confidence interval.

        That is 1.96 standard errors of the mean over episodes. A single episode gets Wilson's score interval over
        its queries instead.
        """
        episodes, queries = self._correct.shape
        if episodes > 1:
            return _Z * self._correct.mean(dim=1).std() / episodes**0.5
        return _Z * (queries * self.accuracy * (1 - self.accuracy) + _Z**2 / 4).sqrt() / (queries + _Z**2)

    @property
    def size(self) -> Count:
        """Return what the scores rest on: the episodes or, if there is only one, its query images."""
        episodes, queries = self.predictions.shape
        return Count(episodes, f"episodes of {queries} queries") if episodes > 1 else Count(queries, "images")

    @property
    def _correct(self) -> Tensor:
        return (self.predictions == self.trials.query_labels).double()


def score(embeddings: Tensor, trials: Trials, classify: Classifier) -> Scored:
    """Classify every query of every episode, in chunks of episodes that bound the memory.

    Args:
        embeddings: ``[images, ...]``, which the trials index.
        trials: The episodes.
        classify: Computes the logits of a chunk of episodes from their embeddings.

    Returns:
        The trials with their predictions, which are on the CPU.
    """
    values_per_episode = (trials.support.shape[1] + trials.query.shape[1]) * embeddings[0].numel()
    values_per_chunk = _VALUES_PER_CHUNK if embeddings.is_cpu else _VALUES_PER_CHUNK * _ACCELERATOR_FACTOR
    chunk_size = max(values_per_chunk // values_per_episode, 1)
    predictions = []
    for start in range(0, len(trials.query), chunk_size):
        chunk = trials.part(slice(start, start + chunk_size), embeddings.device)
        support = _gather_rows(embeddings, chunk.support)
        query = _gather_rows(embeddings, chunk.query)
        predictions.append(classify(support, chunk.support_labels, query, chunk.way).argmax(dim=-1))
    return Scored(trials, torch.cat(predictions).cpu())


def _gather_rows(table: Tensor, ids: Tensor) -> Tensor:
    """Return ``table[ids]``, several times faster than indexing does."""
    return table.index_select(0, ids.flatten()).unflatten(0, ids.shape)

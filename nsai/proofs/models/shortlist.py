"""Hybrid dense and sparse retrieval: a cheap score for every sentence of a large pool, as the next member of a set."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.proofs.models.set_scorer import SetScorer, SetScorerOutput, WordFeatures
from nsai.proofs.models.words import WordEncoder

_BM25_K1 = 1.2
_BM25_B = 0.75
_COSINE_SCALE = 10.0
_DIRECTION_SCALE = 3  # brings unit vectors nearer to the scale of the summary beside them
_INITIAL_WORD_WEIGHT = 0.5


class PoolIndex(NamedTuple):
    """The sentence vectors and the BM25 weights of a large pool.

    Attributes:
        pool: The sentences.
        positions: Each sentence's position in the pool.
        vectors: ``[sentences, features]`` unit vectors.
        stems: ``[entries]``, the ids of each sentence's distinct stems, end to end.
        starts: ``[sentences]``, where each sentence's entries start.
        weights: ``[entries]``, BM25's weight for a term that occurs once,
            ``idf / (1 + k1 * (1 - b + b * length / mean length))``.
    """

    pool: Sequence[str]
    positions: dict[str, int]
    vectors: Tensor
    stems: Tensor
    starts: Tensor
    weights: Tensor

    @classmethod
    def build(cls, pool: Sequence[str], encoder: WordEncoder, device: torch.device) -> "PoolIndex":
        """Encode and index the pool, with the tensors on ``device``."""
        distinct_stems = [dict.fromkeys(encoder.stem_ids(text)) for text in pool]
        stems = torch.tensor([stem for sentence in distinct_stems for stem in sentence], dtype=torch.long)
        lengths = torch.tensor(list(map(len, distinct_stems)))
        idf = (len(pool) / stems.bincount()[stems]).log()
        relative_length = (lengths / lengths.float().mean()).repeat_interleave(lengths)
        weights = idf / (1 + _BM25_K1 * (1 - _BM25_B + _BM25_B * relative_length))
        return cls(
            pool,
            positions={text: position for position, text in enumerate(pool)},
            vectors=encoder.sentence_vectors(pool).to(device),
            stems=stems.to(device),
            starts=(lengths.cumsum(0) - lengths).to(device),
            weights=weights.to(device),
        )

    def mask(self, sets: Sequence[Sequence[str]]) -> Tensor:
        """Return a ``[sets, sentences]`` mask of each set's members. Members from outside the pool are ignored."""
        rows = []
        columns = []
        for row, members in enumerate(sets):
            for text in members:
                if text in self.positions:
                    rows.append(row)
                    columns.append(self.positions[text])
        mask = torch.zeros(len(sets), len(self.pool), dtype=torch.bool, device=self.vectors.device)
        mask[rows, columns] = True
        return mask


class Shortlister(nn.Module):
    """Turns a set into a query, and scores every sentence of a pool against it.

    The query has a dense part, a vector, and a sparse part, a weight for each stem of the goal and the members::

        score(sentence) = query vector . sentence vector + sum over shared stems of (stem's weight * BM25 weight)

    All layers start at zero, so the untrained score is 10 times the cosine with the goal plus half of BM25.

    Args:
        features: The size of the encoder's vectors.
        scorer: The scorer whose outputs this takes. Only its sizes are read.
    """

    def __init__(self, features: int, scorer: SetScorer) -> None:
        super().__init__()
        hidden_dim = scorer.score.in_features
        self.turn = nn.Linear(2 * features + hidden_dim, features)  # a free correction to the query vector
        self.mix = nn.Linear(hidden_dim, 2)  # how much of the goal's and of the members' direction to add to it
        self.weigh = nn.Linear(scorer.match.embedding_dim, 1)  # a word's weight in the sparse query
        for layer in (self.turn, self.mix, self.weigh):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, sets: SetScorerOutput, index: PoolIndex) -> Tensor:
        """Score each sentence of the pool as the next member of each set.

        Returns:
            ``[sets, sentences]`` logits, in float32.
        """
        with torch.autocast(index.vectors.device.type, enabled=False):
            query = self._query_vectors(sets)
            sparse_scores = self._sparse_scores(sets.words, len(query), index)
            return query @ index.vectors.T + sparse_scores

    def _query_vectors(self, sets: SetScorerOutput) -> Tensor:
        goal = sets.directions[:, 0]
        mixed = (self.mix(sets.summary)[..., None] * sets.directions).sum(dim=1) + goal
        context = torch.cat([_DIRECTION_SCALE * sets.directions.flatten(1), sets.summary], dim=1)
        return _COSINE_SCALE * mixed + self.turn(context)

    def _sparse_scores(self, words: WordFeatures, set_count: int, index: PoolIndex) -> Tensor:
        word_weights = F.embedding(words.table_index, self.weigh(words.table))[:, 0] + _INITIAL_WORD_WEIGHT
        # The first start is 0, which gives `max` a value even where no sentence has a word.
        stem_count = int(torch.cat([index.stems, words.stem, index.starts[:1]]).max()) + 1
        # A [stems, sets] table, in which a stem has the mean weight of the set's words with that stem.
        cell = words.stem * set_count + words.set_index
        empty = word_weights.new_zeros(stem_count * set_count)
        stem_weights = empty.scatter_reduce(0, cell, word_weights, "mean", include_self=False).view(stem_count, -1)
        return F.embedding_bag(index.stems, stem_weights, index.starts, mode="sum", per_sample_weights=index.weights).T

"""A cheap score for every sentence of a large pool, as the next member of a set."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.proofs.models.set_scorer import Description, SetScorer
from nsai.proofs.models.words import WordEncoder

_SHARPNESS = 10.0
_SATURATION, _LENGTH_SHARE = 1.2, 0.75  # BM25's usual constants


class Index(NamedTuple):
    pool: Sequence[str]
    positions: dict[str, int]
    vectors: Tensor  # [sentences, features]
    stems: Tensor  # the distinct stems of each sentence, end to end
    starts: Tensor  # [sentences]
    weights: Tensor  # BM25's, for each of `stems`

    @classmethod
    def of(cls, texts: Sequence[str], encoder: WordEncoder, device: torch.device) -> "Index":
        each = [dict.fromkeys(encoder.stem_numbers(text)) for text in texts]
        stems = torch.tensor([stem for one in each for stem in one], dtype=torch.long)
        lengths = torch.tensor(list(map(len, each)))
        rarity = (len(texts) / stems.bincount()[stems]).log()
        relative = (lengths / lengths.float().mean()).repeat_interleave(lengths)
        weights = rarity / (1 + _SATURATION * (1 - _LENGTH_SHARE + _LENGTH_SHARE * relative))
        tensors = encoder.vectors(texts), stems, lengths.cumsum(0) - lengths, weights
        return cls(texts, {text: n for n, text in enumerate(texts)}, *(tensor.to(device) for tensor in tensors))

    def marks(self, rows: Sequence[Sequence[str]]) -> Tensor:
        """``[rows, sentences]``: true for each row's texts."""
        marks = torch.zeros(len(rows), len(self.pool), dtype=torch.bool, device=self.vectors.device)
        held = [
            (row, self.positions[text]) for row, texts in enumerate(rows) for text in texts if text in self.positions
        ]
        marks[[row for row, _ in held], [position for _, position in held]] = True
        return marks


class Shortlister(nn.Module):
    """A set asks with a vector and with a weight for each of its words. Untrained, that is cosine plus BM25."""

    def __init__(self, features: int, scorer: SetScorer) -> None:
        super().__init__()
        self.turn = nn.Linear(2 * features + scorer.score.in_features, features)
        self.mix = nn.Linear(scorer.score.in_features, 2)
        self.weigh = nn.Linear(scorer.match.embedding_dim, 1)
        for layer in (self.turn, self.mix, self.weigh):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, sets: Description, index: Index) -> Tensor:
        """``[sets, sentences]``."""
        with torch.autocast(index.vectors.device.type, enabled=False):
            mixed = (self.mix(sets.summary)[..., None] * sets.vectors).sum(dim=1) + sets.vectors[:, 0]
            query = _SHARPNESS * mixed + self.turn(torch.cat([3 * sets.vectors.flatten(1), sets.summary], dim=1))
            weights = F.embedding(sets.words.kind, self.weigh(sets.words.kinds))[:, 0] + 0.5
            stems = int(torch.cat([index.stems, sets.words.stem, index.starts[:1]]).max()) + 1
            asked = weights.new_zeros(stems * len(query)).scatter_reduce(
                0, sets.words.stem * len(query) + sets.words.set, weights, "mean", include_self=False
            )
            shared = F.embedding_bag(
                index.stems, asked.view(stems, -1), index.starts, mode="sum", per_sample_weights=index.weights
            )
            return query @ index.vectors.T + shared.T

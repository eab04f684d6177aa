"""A network that scores a set of sentences as the grounds of a goal.

Good grounds cover the goal's words, and their other words link them to each other. So each word is described by
its vector and by where else its stem occurs: in the goal, in the set, or in the rest of the pool.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.proofs.models.words import STEM_BITS, EncodedSentence, WordEncoder
from nsai.proofs.trees import Sentences

GOAL, MEMBER, REST = range(3)
MOST_SETS = 2**14  # in one call, so that a set's number and a term fit in 63 bits
_MATCHES = 3 * 3 * 4 * 2  # the word's own place × in the goal × in the set × in the rest
_SIZES = 32
_FEATURES, _WIDTH = 96, 128
_DROPOUT = 0.3


class Question(NamedTuple):
    """Which of the pool's sentences give the goal?

    Attributes:
        derived: The sentences of the pool that are conclusions of earlier steps.
        subgoal: The goal is a tree's inner node. Those are worded unlike hypotheses, and the scorer is told.
    """

    goal: str
    pool: Sentences
    derived: frozenset[str] = frozenset()
    subgoal: bool = False


Subset = tuple[Question, Sentences]


class Words(NamedTuple):
    """Each word of each set's sentences."""

    set: Tensor
    stem: Tensor
    kind: Tensor  # its row of `kinds`
    kinds: Tensor  # [distinct words in distinct surroundings, match features]


class Description(NamedTuple):
    scores: Tensor  # [sets, 2]: as a part of the answer, and as the whole of it
    summary: Tensor  # [sets, width]
    vectors: Tensor  # [sets, 2, features]: the goal's, and the direction of the members'
    words: Words


class _Rows(NamedTuple):
    """A row for each sentence of each set, its goal first."""

    text: Tensor  # the position of its reading
    set: Tensor
    place: Tensor  # GOAL, MEMBER or REST
    role: Tensor  # the place, and whether it is a conclusion and the goal a subgoal

    def pooled(self, values: Tensor, positions: Tensor, place: int, mode: str) -> Tensor:
        """For each set, over its rows of one place: the sum, mean or max of ``values[positions]``."""
        counts = self.counts(place)
        return F.embedding_bag(positions[self.place == place], values, counts.cumsum(0) - counts, mode=mode)

    def counts(self, place: int) -> Tensor:
        return self.set[self.place == place].bincount(minlength=int(self.set[-1]) + 1)


class SetScorer(nn.Module):
    """From words to sentences to a set, with no regard to the sentences' order.

    Args:
        features: The size of the encoder's vectors.
        sees_rest: Whether the sentences outside a set count too, as they do when a proof must use them later.
    """

    def __init__(self, features: int, sees_rest: bool) -> None:
        super().__init__()
        self.sees_rest = sees_rest
        self.word = nn.Linear(features, _FEATURES)
        self.mix = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(_FEATURES, _FEATURES))
        self.match = nn.Embedding(_MATCHES, _FEATURES)
        self.meaning = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(features, 3 * _WIDTH))
        self.role, self.size = nn.Embedding(3 * 2 * 2, _WIDTH), nn.Embedding(_SIZES, _WIDTH)
        self.sentence_in = nn.Linear(2 * _FEATURES + 3, _WIDTH)
        self.sentence = nn.Sequential(nn.GELU(), nn.Linear(_WIDTH, _WIDTH), nn.GELU())
        self.summary = nn.Linear(4 * _WIDTH, _WIDTH)
        self.score, self.vote = nn.Linear(_WIDTH, 2), nn.Linear(_WIDTH, 2)
        nn.init.zeros_(self.role.weight)
        nn.init.zeros_(self.size.weight)

    def forward(self, encoder: WordEncoder, subsets: Sequence[Subset]) -> Description:
        texts, rows = self._rows(subsets)
        readings, device = encoder(texts), rows.text.device
        with torch.autocast(device.type, enabled=False):
            vectors = torch.stack([reading.vector for reading in readings]).to(device)
            goal_text, sizes = rows.text[rows.place == GOAL], rows.counts(MEMBER)
            total = rows.pooled(vectors, rows.text, MEMBER, "sum")
            cohesion = (total.square().sum(dim=1) - sizes) / (sizes * (sizes - 1)).clamp_min(1)  # the mean cosine
            goals, goal_of = goal_text.unique(return_inverse=True)
            to_goal = (vectors @ vectors[goals].T)[rows.text, goal_of[rows.set]]

            words, bag, length = self._words(readings, rows)
            measures = torch.stack([4 * to_goal, 4 * cohesion[rows.set], length.log()], dim=1)
            matched = self.sentence_in(torch.cat([bag / 6, bag / length[:, None], measures], dim=1))
            alone, as_fact, as_goal = self.meaning(vectors * vectors.shape[1] ** 0.5).chunk(3, dim=1)
            related = F.embedding(rows.text, as_fact) * F.embedding(goal_text[rows.set], as_goal)
            sentences = self.sentence(matched + F.embedding(rows.text, alone) + related + self.role(rows.role))
            directions = torch.stack([vectors[goal_text], F.normalize(total)], dim=1)
            return Description(*self._sets(sentences, rows), directions, words)

    def _rows(self, subsets: Sequence[Subset]) -> tuple[list[str], _Rows]:
        numbers: dict[str, int] = {}
        rows: list[int] = []
        for number, (question, members) in enumerate(subsets):
            kind = 6 * question.subgoal
            rows += numbers.setdefault(question.goal, len(numbers)), number, kind + GOAL
            for text in question.pool if self.sees_rest else members:
                role = kind + 3 * (text in question.derived) + (MEMBER if text in members else REST)
                rows += numbers.setdefault(text, len(numbers)), number, role
        texts, sets, roles = torch.from_numpy(np.array(rows)).to(self.word.weight.device).view(-1, 3).unbind(dim=1)
        return list(numbers), _Rows(texts, sets, roles % 3, roles)

    def _words(self, readings: Sequence[EncodedSentence], rows: _Rows) -> tuple[Words, Tensor, Tensor]:
        """Every row's words, and for each row their sum and their number."""
        _, *parts = zip(*readings, strict=True)
        vectors, terms, fresh = (torch.cat(part).to(rows.text.device) for part in parts)
        lengths = rows.text.new_tensor([len(reading.terms) for reading in readings])
        length = lengths[rows.text]
        row, starts = torch.repeat_interleave(length), length.cumsum(0) - length
        word = torch.arange(len(row), device=row.device) + (lengths.cumsum(0)[rows.text] - length - starts)[row]
        match = _matches(rows.set[row], rows.place[row], terms[word], fresh[word])
        distinct, kind = (word * _MATCHES + match).unique(return_inverse=True)  # few, since sets share sentences
        described = F.embedding(distinct // _MATCHES, self.mix(self.word(vectors.float())))
        kinds = F.gelu(described + self.match(distinct % _MATCHES))
        bag = F.embedding_bag(kind, kinds, starts, mode="sum")
        return Words(rows.set[row], terms[word, 0], kind, kinds), bag, length.clamp_min(1)

    def _sets(self, sentences: Tensor, rows: _Rows) -> tuple[Tensor, Tensor]:
        each, sizes = torch.arange(len(sentences), device=sentences.device), rows.counts(MEMBER)
        goal, total = sentences[rows.place == GOAL], rows.pooled(sentences, each, MEMBER, "sum")
        most, rest = rows.pooled(sentences, each, MEMBER, "max"), rows.pooled(sentences, each, REST, "mean")
        summary = self.summary(torch.cat([goal, total / sizes.clamp_min(1)[:, None], most, rest], dim=1))
        summary = F.gelu(summary + self.size(sizes.clamp_max(_SIZES - 1)))
        return self.score(summary) + self.vote(goal + total), summary


def _matches(sets: Tensor, places: Tensor, terms: Tensor, fresh: Tensor) -> Tensor:
    """For each word, a number below `_MATCHES` that says which other sentences of its set have its terms."""
    keys, key = (sets[:, None] << 2 * STEM_BITS | terms).unique(return_inverse=True)
    own = 1 << 16 * places[:, None]  # three counts in one number: of goals, members and the rest
    others = torch.zeros_like(keys).index_add_(0, key.flatten(), (own * fresh).flatten())[key] - own
    others = others.clamp_min(0) * (terms >> STEM_BITS != 1)  # a first word has no pair
    goal, members, rest = (others >> 16 * place & 0xFFFF for place in (GOAL, MEMBER, REST))
    in_members = torch.where(members[:, 1] > 0, 3, members[:, 0].clamp_max(2))
    return ((places * 3 + goal.sum(dim=1)) * 4 + in_members) * 2 + (rest[:, 0] > 0)

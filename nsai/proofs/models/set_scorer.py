"""A network that scores a set of sentences as the premises of a goal.

Good premises cover the goal's words, and their other words link them to each other. So the network sees each word's
vector together with its overlap code (see `word_overlap`), which says where else the word occurs. It pools words
into sentences and sentences into a set, as in Deep Sets, so the order of the sentences does not matter.

A batch has no padding. The sentences of all sets are laid end to end as *rows*, and the words of all rows likewise.
Index tensors say what belongs to what, and ``F.embedding_bag`` does the pooling. The shapes below count:

- ``sets``: the candidate sets in the batch.
- ``texts``: the distinct sentences in the batch. Each is encoded once, however many sets have it.
- ``rows``: a row for each set's goal and for each of its sentences.
- ``words``: the words of all rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsai.proofs.models.word_overlap import GOAL, MEMBER, OVERLAP_CODES, PLACES, REST, overlap_codes
from nsai.proofs.models.words import EncodedSentence, WordEncoder
from nsai.proofs.trees import Sentences

_WORD_DIM = 96
_HIDDEN_DIM = 128
_DROPOUT = 0.3
_SIZE_EMBEDDINGS = 32  # larger sets share the last one

# A row's role is its place, plus these offsets where they apply.
_DERIVED_OFFSET = PLACES
_SUBGOAL_OFFSET = 2 * PLACES
_ROLES = 4 * PLACES

# These bring the inputs of the sentence layer to about the same scale.
_COSINE_SCALE = 4
_WORD_SUM_DIVISOR = 6


class Question(NamedTuple):
    """A goal, and the pool of sentences from which its premises are to be chosen.

    Attributes:
        goal: The sentence to prove.
        pool: The sentences to choose from.
        derived: The sentences of the pool that are conclusions of earlier steps.
        subgoal: Whether the goal is an inner node of a tree. Those are worded unlike hypotheses, so the scorer is told.
    """

    goal: str
    pool: Sentences
    derived: frozenset[str] = frozenset()
    subgoal: bool = False


Subset = tuple[Question, Sentences]
"""A question, and a candidate set of sentences from its pool."""


class WordFeatures(NamedTuple):
    """The features of every word of every row. Word ``n`` has the features ``table[table_index[n]]``.

    Attributes:
        set_index: ``[words]``, the set that each word belongs to.
        stem: ``[words]``, the id of each word's stem.
        table_index: ``[words]``, each word's entry in ``table``.
        table: ``[entries, word_dim]``, with one entry for each distinct pair of a text's word and an overlap code.
    """

    set_index: Tensor
    stem: Tensor
    table_index: Tensor
    table: Tensor


class SetScorerOutput(NamedTuple):
    """The scores of a batch of sets, and the features from which a `Shortlister` proposes their next members.

    Attributes:
        scores: ``[sets, 2]``, the logits that a set is a part of the answer, and that it is the whole answer.
        summary: ``[sets, hidden_dim]``, the last hidden layer.
        directions: ``[sets, 2, features]``, the goal's sentence vector, and the normalized sum of the members'.
        words: The features of the sets' words.
    """

    scores: Tensor
    summary: Tensor
    directions: Tensor
    words: WordFeatures


class _Rows(NamedTuple):
    """The layout of a batch, as ``[rows]`` tensors. A set's rows are adjacent, and its goal comes first."""

    text_index: Tensor
    set_index: Tensor
    place: Tensor  # GOAL, MEMBER or REST
    role: Tensor

    @property
    def set_count(self) -> int:
        return int(self.set_index[-1]) + 1

    def count_per_set(self, place: int) -> Tensor:
        """Count each set's rows that have this place."""
        return self.set_index[self.place == place].bincount(minlength=self.set_count)

    def pool(self, values: Tensor, value_index: Tensor, place: int, mode: str) -> Tensor:
        """Take the sum or mean of ``values[value_index]`` over each set's rows of one place, or else 0."""
        counts = self.count_per_set(place)
        return F.embedding_bag(value_index[self.place == place], values, counts.cumsum(0) - counts, mode=mode)

    def max_pool(self, values: Tensor, place: int) -> Tensor:
        """Take the maximum of ``[rows, features]`` values over each set's rows of one place, or else 0."""
        # The "max" of `embedding_bag` has no deterministic gradient on CUDA.
        rows = (self.place == place).nonzero()[:, 0]
        chosen = F.embedding(rows, values)
        index = self.set_index[rows, None].expand_as(chosen)
        zeros = values.new_zeros(self.set_count, values.shape[1])
        return zeros.scatter_reduce(0, index, chosen, "amax", include_self=False)


class SetScorer(nn.Module):
    """Scores sets of sentences in three stages: words, sentences and sets.

    With ``e`` a row's sentence vector from the frozen encoder, ``g`` its goal's, and ``[...]`` a concatenation::

        w = gelu(mix(word(word vector)) + match(overlap code))                                 for each word
        h = sentence(sentence_in([sum w, mean w, cos(e, g), cohesion, log(number of words)])
                     + A(e) + B(e) * C(g) + role(role))                                        for each row
        s = gelu(summary([h of goal, mean h of members, max h of members, mean h of rest]) + size(members))
        scores = score(s) + vote(h of goal + sum h of members)                                 for each set

    ``A``, ``B`` and ``C`` are the three thirds of ``meaning``. The cohesion is the mean cosine between two different
    members. A row's role says what its place is, whether it is derived, and whether the goal is a subgoal. The
    formula leaves out constant factors.

    Args:
        features: The size of the encoder's vectors.
        sees_rest: Whether the pool's sentences outside a set count too, as they do when a proof must use them later.
    """

    def __init__(self, features: int, sees_rest: bool) -> None:
        super().__init__()
        self.sees_rest = sees_rest
        # The word stage.
        self.word = nn.Linear(features, _WORD_DIM)
        self.mix = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(_WORD_DIM, _WORD_DIM))
        self.match = nn.Embedding(OVERLAP_CODES, _WORD_DIM)
        # The sentence stage, and the embedding of a set's size.
        self.meaning = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(features, 3 * _HIDDEN_DIM))
        self.role = nn.Embedding(_ROLES, _HIDDEN_DIM)
        self.size = nn.Embedding(_SIZE_EMBEDDINGS, _HIDDEN_DIM)
        self.sentence_in = nn.Linear(2 * _WORD_DIM + 3, _HIDDEN_DIM)
        self.sentence = nn.Sequential(nn.GELU(), nn.Linear(_HIDDEN_DIM, _HIDDEN_DIM), nn.GELU())
        # The set stage.
        self.summary = nn.Linear(4 * _HIDDEN_DIM, _HIDDEN_DIM)
        self.score = nn.Linear(_HIDDEN_DIM, 2)
        self.vote = nn.Linear(_HIDDEN_DIM, 2)
        nn.init.zeros_(self.role.weight)
        nn.init.zeros_(self.size.weight)

    def forward(self, encoder: WordEncoder, subsets: Sequence[Subset]) -> SetScorerOutput:
        """Score each subset. The scorer runs in float32, even where the encoder runs under autocast.

        Args:
            encoder: The frozen encoder that gives the vectors of sentences and words.
            subsets: Up to `MAX_SETS` candidate sets, each with its question. A set may be empty.

        Returns:
            The ``[sets, 2]`` scores, with the features behind them.
        """
        texts, rows = self._lay_out(subsets)
        encoded = encoder(texts)
        device = rows.text_index.device
        with torch.autocast(device.type, enabled=False):
            vectors = torch.stack([sentence.vector for sentence in encoded]).to(device)  # [texts, features]
            goal_text = rows.text_index[rows.place == GOAL]  # [sets]
            member_sum = rows.pool(vectors, rows.text_index, MEMBER, "sum")  # [sets, features]
            cosines = _cosine_features(vectors, goal_text, member_sum, rows)

            words, word_sum, word_count = self._embed_words(encoded, rows)
            pooled_words = [word_sum / _WORD_SUM_DIVISOR, word_sum / word_count[:, None]]
            features = torch.cat([*pooled_words, cosines, word_count.log()[:, None]], dim=1)
            hidden = self._embed_sentences(features, vectors, goal_text, rows)
            scores, summary = self._score_sets(hidden, rows)

            directions = torch.stack([vectors[goal_text], F.normalize(member_sum)], dim=1)
            return SetScorerOutput(scores, summary, directions, words)

    def _lay_out(self, subsets: Sequence[Subset]) -> tuple[list[str], _Rows]:
        """List the batch's distinct texts, and the rows that refer to them."""
        index_of: dict[str, int] = {}
        flat: list[int] = []  # three numbers per row; NumPy converts a flat list much faster than torch a nested one
        for set_index, (question, members) in enumerate(subsets):
            offset = _SUBGOAL_OFFSET if question.subgoal else 0
            flat += (index_of.setdefault(question.goal, len(index_of)), set_index, offset + GOAL)
            for text in question.pool if self.sees_rest else members:
                role = offset + (MEMBER if text in members else REST)
                if text in question.derived:
                    role += _DERIVED_OFFSET
                flat += (index_of.setdefault(text, len(index_of)), set_index, role)
        table = torch.from_numpy(np.array(flat)).to(self.word.weight.device).view(-1, 3)
        text_indices, set_indices, roles = table.unbind(dim=1)
        return list(index_of), _Rows(text_indices, set_indices, roles % PLACES, roles)

    def _embed_words(self, encoded: Sequence[EncodedSentence], rows: _Rows) -> tuple[WordFeatures, Tensor, Tensor]:
        """Run the word stage.

        Returns:
            The words' features, their ``[rows, word_dim]`` sum in each row, and the ``[rows]`` number of words in
            each row, which is at least 1 so that it can divide.
        """
        # The words of the distinct texts, end to end.
        device = rows.text_index.device
        vectors = torch.cat([sentence.word_vectors for sentence in encoded]).to(device)
        terms = torch.cat([sentence.terms for sentence in encoded]).to(device)
        is_first_use = torch.cat([sentence.is_first_use for sentence in encoded]).to(device)
        text_length = rows.text_index.new_tensor([len(sentence.terms) for sentence in encoded])
        text_start = text_length.cumsum(0) - text_length

        # Each row repeats the words of its text. `source` finds a row's word among those above.
        row_length = text_length[rows.text_index]
        row_start = row_length.cumsum(0) - row_length
        row = torch.repeat_interleave(row_length)  # [words]
        source = torch.arange(len(row), device=device) + (text_start[rows.text_index] - row_start)[row]  # [words]
        set_index = rows.set_index[row]
        codes = overlap_codes(set_index, rows.place[row], terms[source], is_first_use[source])

        # Sets share most of their sentences, so there are far fewer distinct (word, code) pairs than words.
        pairs, table_index = (source * OVERLAP_CODES + codes).unique(return_inverse=True)
        projected = F.embedding(pairs // OVERLAP_CODES, self.mix(self.word(vectors.float())))
        table = F.gelu(projected + self.match(pairs % OVERLAP_CODES))
        word_sum = F.embedding_bag(table_index, table, row_start, mode="sum")
        return WordFeatures(set_index, terms[source, 0], table_index, table), word_sum, row_length.clamp_min(1)

    def _embed_sentences(self, features: Tensor, vectors: Tensor, goal_text: Tensor, rows: _Rows) -> Tensor:
        """Run the sentence stage, from each row's pooled words and cosines to ``[rows, hidden_dim]``."""
        from_words = self.sentence_in(features)
        unit_variance = vectors * vectors.shape[1] ** 0.5
        alone, as_premise, as_goal = self.meaning(unit_variance).chunk(3, dim=1)  # each [texts, hidden_dim]
        # F.embedding(index, table) is table[index], with a faster backward pass.
        with_goal = F.embedding(rows.text_index, as_premise) * F.embedding(goal_text[rows.set_index], as_goal)
        return self.sentence(from_words + F.embedding(rows.text_index, alone) + with_goal + self.role(rows.role))

    def _score_sets(self, hidden: Tensor, rows: _Rows) -> tuple[Tensor, Tensor]:
        """Run the set stage, from ``[rows, hidden_dim]`` to the ``[sets, 2]`` scores and the summary."""
        every_row = torch.arange(len(hidden), device=hidden.device)
        sizes = rows.count_per_set(MEMBER)
        goal = hidden[rows.place == GOAL]
        member_sum = rows.pool(hidden, every_row, MEMBER, "sum")
        member_max = rows.max_pool(hidden, MEMBER)
        rest_mean = rows.pool(hidden, every_row, REST, "mean")
        member_mean = member_sum / sizes.clamp_min(1)[:, None]

        summary = self.summary(torch.cat([goal, member_mean, member_max, rest_mean], dim=1))
        summary = F.gelu(summary + self.size(sizes.clamp_max(_SIZE_EMBEDDINGS - 1)))
        return self.score(summary) + self.vote(goal + member_sum), summary


def _cosine_features(vectors: Tensor, goal_text: Tensor, member_sum: Tensor, rows: _Rows) -> Tensor:
    """Return ``[rows, 2]``: each row's cosine with its goal, and the cohesion of its set, both scaled."""
    goals, goal_index = goal_text.unique(return_inverse=True)
    to_goal = (vectors @ vectors[goals].T)[rows.text_index, goal_index[rows.set_index]]

    # For n unit vectors, |sum|^2 is n plus the sum of the cosines of all n (n - 1) ordered pairs.
    sizes = rows.count_per_set(MEMBER)
    cohesion = (member_sum.square().sum(dim=1) - sizes) / (sizes * (sizes - 1)).clamp_min(1)
    return _COSINE_SCALE * torch.stack([to_goal, cohesion[rows.set_index]], dim=1)

"""Word-overlap features: for each word, which other sentences have the same stem or the same bigram.

The set scorer compares a goal, the members of a candidate set, and the rest of the pool. Each word of those
sentences gets one *overlap code*, which indexes an embedding. The code combines four values, most significant first:

- ``place`` (3 values): whether the word's own sentence is the `GOAL`, a `MEMBER`, or one of the `REST`.
- ``in_goal`` (3 values): 0 if the goal lacks the word's stem, 1 if it has the stem, and 2 if it has the bigram too.
- ``in_members`` (4 values): 3 if a member has the bigram, and otherwise how many members have the stem, up to 2.
- ``in_rest`` (2 values): whether a sentence of the rest has the stem.

A word's bigram is the stem before it together with its own, so a sentence's first word has none. The word's own
sentence is never counted.
"""

import torch
from torch import Tensor

from nsai.proofs.models.words import STEM_BITS

GOAL, MEMBER, REST = range(3)
PLACES = 3
_IN_GOAL_VALUES, _IN_MEMBERS_VALUES, _IN_REST_VALUES = 3, 4, 2
OVERLAP_CODES = PLACES * _IN_GOAL_VALUES * _IN_MEMBERS_VALUES * _IN_REST_VALUES

MAX_SETS = 2**14  # in one call, so that a set's index and a term's id fit together in an int64
_TERM_BITS = 2 * STEM_BITS
_COUNT_BITS = 16
_COUNT_MASK = (1 << _COUNT_BITS) - 1
_STEM, _BIGRAM = 0, 1  # the columns of `terms`


def overlap_codes(set_index: Tensor, place: Tensor, terms: Tensor, is_first_use: Tensor) -> Tensor:
    """Compute the overlap code of every word, for many sets at once.

    Args:
        set_index: ``[words]``, the set that each word's sentence is compared within.
        place: ``[words]``, the place of each word's sentence: `GOAL`, `MEMBER` or `REST`.
        terms: ``[words, 2]``, the ids of each word's stem and bigram, as in `EncodedSentence`.
        is_first_use: ``[words, 2]``, whether this is the term's first use in its sentence.

    Returns:
        ``[words]`` integers below `OVERLAP_CODES`.
    """
    goal_counts, member_counts, rest_counts = _count_other_sentences(set_index, place, terms, is_first_use)
    in_goal = goal_counts.sum(dim=1)
    in_members = torch.where(member_counts[:, _BIGRAM] > 0, 3, member_counts[:, _STEM].clamp_max(2))
    in_rest = rest_counts[:, _STEM] > 0

    code = place * _IN_GOAL_VALUES + in_goal
    code = code * _IN_MEMBERS_VALUES + in_members
    return code * _IN_REST_VALUES + in_rest


def _count_other_sentences(set_index: Tensor, place: Tensor, terms: Tensor, is_first_use: Tensor) -> list[Tensor]:
    """Count the other sentences of a word's set that have its terms: a ``[words, 2]`` tensor for each place."""
    # Equal terms of one set form a group.
    groups, group_index = ((set_index[:, None] << _TERM_BITS) | terms).unique(return_inverse=True)

    # The three counts are bit fields of one integer, so that a single scatter adds up all of them.
    own_sentence = 1 << (_COUNT_BITS * place[:, None])
    once_per_sentence = own_sentence * is_first_use
    totals = torch.zeros_like(groups).index_add_(0, group_index.flatten(), once_per_sentence.flatten())

    # No sentence counts towards the missing bigram of a first word, so that difference would be negative.
    others = (totals[group_index] - own_sentence).clamp_min(0)
    return [(others >> (_COUNT_BITS * field)) & _COUNT_MASK for field in (GOAL, MEMBER, REST)]

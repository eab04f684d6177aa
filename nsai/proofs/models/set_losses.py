"""The losses of a `Chooser`, whose hard negatives are the wrong sets that its own beam search scored highest."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.proofs.models.set_scorer import Question, Subset
from nsai.proofs.trees import Sentences

MASKED_LOGIT = -1e4  # finite, so that a row in which everything is masked gives no NaN
_HARD_NEGATIVES = 8
_MAX_POSITIVES = 16
_ROOM_FOR_POSITIVES = 4

_Group = list[tuple[int, bool]]
"""Sets that compete with each other: each one's position in the batch, and whether it is a positive."""


class Choice(NamedTuple):
    """A training example for a `Chooser`.

    Attributes:
        question: The goal, and the pool to choose from.
        answers: The correct sets, each in sorted order. Any one of them will do.
    """

    question: Question
    answers: tuple[Sentences, ...]


class BeamLevel(NamedTuple):
    """The sets of one size that the beam search scored for a question.

    Attributes:
        sets: The sets, each in sorted order.
        part_scores: Each set's logit for being a part of the answer.
        whole_scores: Each set's logit for being the whole answer.
    """

    sets: list[Sentences]
    part_scores: list[float]
    whole_scores: list[float]

    @property
    def set_size(self) -> int:
        """The number of members that each of the sets has."""
        return len(self.sets[0])

    def best_parts(self, count: int) -> list[Sentences]:
        """Return the ``count`` sets with the highest part scores, best first."""
        return self._best(count, self.part_scores)

    def best_wholes(self, count: int) -> list[Sentences]:
        """Return the ``count`` sets with the highest whole scores, best first."""
        return self._best(count, self.whole_scores)

    def _best(self, count: int, scores: Sequence[float]) -> list[Sentences]:
        return [self.sets[n] for n in heapq.nlargest(count, range(len(self.sets)), key=scores.__getitem__)]


def is_part(members: Sentences, answers: Iterable[Sentences]) -> bool:
    """Return whether the members are a subset of one of the answers."""
    return any(all(text in answer for text in members) for answer in answers)


def set_loss(
    choices: Sequence[Choice], explored: Sequence[list[BeamLevel]], score: Callable[[Sequence[Subset]], Tensor]
) -> Tensor:
    """Compute the loss of the set scorer's two outputs, summed over the choices.

    The part scores guide the beam search, so they compete within one size: `ranking_loss` puts the subsets of an
    answer above the other sets. The whole scores pick the result, so they compete across all sizes, with the loss
    ``-log(sum of softmax(whole scores) over the answers)``. A question whose answers the search never reached has
    only the first term.

    Args:
        choices: The questions with their answers.
        explored: For each choice, the levels of its beam search, which ran without gradients.
        score: Scores subsets again with gradients, as ``[subsets, 2]`` part and whole scores.

    Returns:
        A scalar.
    """
    subsets: list[Subset] = []
    level_groups: list[_Group] = []
    question_groups: list[_Group] = []
    for (question, answers), levels in zip(choices, explored, strict=True):
        question_group: _Group = []
        for level in levels:
            level_group: _Group = []
            for members in _training_sets(level, answers):
                level_group.append((len(subsets), is_part(members, answers)))
                question_group.append((len(subsets), members in answers))
                subsets.append((question, members))
            level_groups.append(level_group)
        question_groups.append(question_group)

    part_scores, whole_scores = score(subsets).unbind(dim=1)
    logits, is_answer = _padded_groups(whole_scores, question_groups)
    answer_nll = logits.logsumexp(dim=1) - logits.masked_fill(~is_answer, MASKED_LOGIT).logsumexp(dim=1)
    return ranking_loss(*_padded_groups(part_scores, level_groups)) + answer_nll[is_answer.any(dim=1)].sum()


def ranking_loss(scores: Tensor, is_positive: Tensor) -> Tensor:
    """Compute the cross-entropy of each positive against all the negatives of its row.

    A positive with the score ``s`` costs ``-log(exp(s) / (exp(s) + sum of exp(negatives)))``, so positives do not
    compete with each other. The costs are averaged within a row, summed over the rows, and halved.

    Args:
        scores: ``[rows, candidates]`` logits.
        is_positive: ``[rows, candidates]`` booleans.

    Returns:
        A scalar.
    """
    rows = is_positive.nonzero()[:, 0]
    negatives = scores.masked_fill(is_positive, MASKED_LOGIT).logsumexp(dim=1)
    costs = F.softplus(negatives[rows] - scores[is_positive])
    return (costs / is_positive.sum(dim=1)[rows]).sum() / 2


def _training_sets(level: BeamLevel, answers: Sequence[Sentences]) -> list[Sentences]:
    """Pick the level's positives, and its hard negatives by each of the two scores."""
    positives = [members for members in level.sets if is_part(members, answers)]
    count = _HARD_NEGATIVES + min(len(positives), _ROOM_FOR_POSITIVES)  # some of the best sets may be positives
    picked = itertools.chain(positives[:_MAX_POSITIVES], level.best_parts(count), level.best_wholes(count))
    return list(dict.fromkeys(picked))


def _padded_groups(scores: Tensor, groups: Sequence[_Group]) -> tuple[Tensor, Tensor]:
    """Gather each group's scores, and which of them are positives, into two ``[groups, longest]`` tensors."""
    longest = max(map(len, groups))
    padded = [group + [(-1, False)] * (longest - len(group)) for group in groups]
    positions, is_positive = torch.tensor(padded, device=scores.device).unbind(dim=2)
    return scores[positions].masked_fill(positions < 0, MASKED_LOGIT), is_positive.bool()

"""What a `Chooser` learns from the sets that its own search tried."""

import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.proofs.models.set_scorer import Question, Subset
from nsai.proofs.trees import Sentences

NEVER = -1e4
_HARD_NEGATIVES = 8


class Choice(NamedTuple):
    """A question with its right answers, each in sorted order."""

    question: Question
    answers: tuple[Sentences, ...]


class Level(NamedTuple):
    """The sets of one size that the search tried for a question, scored as a part and as the whole of the answer."""

    sets: list[Sentences]
    part: list[float]
    whole: list[float]

    def best(self, count: int, scores: Sequence[float] | None = None) -> list[Sentences]:
        return [self.sets[n] for n in heapq.nlargest(count, range(len(self.sets)), (scores or self.part).__getitem__)]


def is_part(members: Sentences, answers: Iterable[Sentences]) -> bool:
    return any(all(text in answer for text in members) for answer in answers)


def set_loss(
    choices: Sequence[Choice], explored: Sequence[list[Level]], score: Callable[[Sequence[Subset]], Tensor]
) -> Tensor:
    """Summed over the choices: at each size, parts of an answer against wrong sets; and answers against all sets."""
    subsets: list[Subset] = []
    by_size: list[list[tuple[int, bool]]] = []
    by_question: list[list[tuple[int, bool]]] = []
    for (question, answers), levels in zip(choices, explored, strict=True):
        by_question.append([])
        for level in levels:
            kept = dict(enumerate(_instructive(level, answers), start=len(subsets)))
            subsets += [(question, members) for members in kept.values()]
            by_size.append([(n, is_part(members, answers)) for n, members in kept.items()])
            by_question[-1] += [(n, members in answers) for n, members in kept.items()]
    part, whole = score(subsets).unbind(dim=1)
    scores, right = _gathered(whole, by_question)
    surprise = scores.logsumexp(dim=1) - scores.masked_fill(~right, NEVER).logsumexp(dim=1)
    return ranking_loss(*_gathered(part, by_size)) + surprise[right.any(dim=1)].sum()


def ranking_loss(scores: Tensor, right: Tensor) -> Tensor:
    """Each right entry of a row against all of its wrong ones; averaged in a row, halved, and summed over the rows."""
    rows = right.nonzero()[:, 0]
    margins = F.softplus(scores.masked_fill(right, NEVER).logsumexp(dim=1)[rows] - scores[right])
    return (margins / right.sum(dim=1)[rows]).sum() / 2


def _instructive(level: Level, answers: Sequence[Sentences]) -> list[Sentences]:
    """The answers' parts, and the wrong sets that score highest."""
    right = [members for members in level.sets if is_part(members, answers)]
    hardest = [level.best(_HARD_NEGATIVES + min(len(right), 4), scores) for scores in (level.part, level.whole)]
    return list(dict.fromkeys(itertools.chain(right[: 2 * _HARD_NEGATIVES], *hardest)))


def _gathered(scores: Tensor, groups: Sequence[list[tuple[int, bool]]]) -> tuple[Tensor, Tensor]:
    """Each group's scores and whether each is right, as padded ``[groups, longest]`` tensors."""
    longest = max(map(len, groups))
    padded = [group + [(-1, False)] * (longest - len(group)) for group in groups]
    positions, right = torch.tensor(padded, device=scores.device).unbind(dim=2)
    return scores[positions].masked_fill(positions < 0, NEVER), right.bool()

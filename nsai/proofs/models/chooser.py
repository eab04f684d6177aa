"""Choosing sentences from a pool, one at a time: the leaves of a whole proof, or the premises of a step."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nsai.networks.modes import evaluating
from nsai.proofs.models.set_losses import NEVER, Choice, Level, is_part, ranking_loss, set_loss
from nsai.proofs.models.set_scorer import MOST_SETS, Question, SetScorer, Subset
from nsai.proofs.models.shortlist import Index, Shortlister
from nsai.proofs.models.words import WordEncoder
from nsai.proofs.trees import Sentences

_LARGE_POOL = 64  # in a larger one, only a shortlist is tried as a set's next member
_SHORTLIST = 24
_ANCHORS = 10
_STRANGERS = 8
_WIDTH = 4
_LOOK_AHEAD = 2  # sizes tried past the best so far
_RANKING_SIZES = 6  # the least that are tried in a large pool, for its ranking's sake
_MOST_MEMBERS = 20
_LEAST_SHARE = 0.05  # of the likeliest set's probability, below which a set is not worth following up
_SETS_A_PASS = MOST_SETS // 8


class Chosen(NamedTuple):
    sets: list[tuple[Sentences, float]]  # with their probabilities, the likeliest first
    ranking: Sentences  # the sentences that the search came across, the likeliest first

    def likeliest(self, count: int) -> list[tuple[Sentences, float]]:
        return [(members, chance) for members, chance in self.sets[:count] if chance >= _LEAST_SHARE * self.sets[0][1]]


class Chooser(nn.Module):
    """A beam search over sets, scored by a small network on a frozen sentence encoder.

    Each new member may come from anywhere in the pool, given the goal and the members so far.

    Args:
        encoder: A sentence encoder on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        sees_rest: Whether the sentences left outside a set count towards its score.
    """

    def __init__(self, encoder: str = "sentence-transformers/all-MiniLM-L6-v2", sees_rest: bool = False) -> None:
        super().__init__()
        self.encoder, self.sees_rest = WordEncoder(encoder), sees_rest
        self._indexes: dict[int, Index] = {}

    def loaded(self) -> None:
        """Call this before making an optimiser."""
        self.set_extra_state(self.get_extra_state())

    def get_extra_state(self) -> int:
        return self.encoder.loaded().config.hidden_size

    def set_extra_state(self, features: int) -> None:
        if not hasattr(self, "scorer"):
            self.scorer = SetScorer(features, self.sees_rest)
            self.shortlister = None if self.sees_rest else Shortlister(features, self.scorer)
            self.to(self.encoder.get_buffer("_place").device).train(self.training)

    def choose(self, questions: Sequence[Question], given: Sequence[Sentences] | None = None) -> list[Chosen]:
        """Sets of two sentences or more, unless the pool has only one. Each holds its question's ``given``."""
        starts = [tuple(sorted(members)) for members in given or [()] * len(questions)]
        return list(map(_chosen, self._explore(questions, starts, [()] * len(questions))))

    def loss(self, choices: Sequence[Choice]) -> Tensor:
        questions, answers = zip(*choices, strict=True)
        explored = self._explore(questions, [()] * len(choices), answers)
        loss = set_loss(choices, explored, lambda subsets: self.scorer(self.encoder, subsets).scores)
        # Beside the empty set and each size's best set, right or wrong, what is missing should be shortlisted.
        asked = [
            ((question, members), missing)
            for (question, (answer, *_)), levels in zip(choices, explored, strict=True)
            for members in [(), *(level.best(1)[0] for level in levels)]
            if (missing := [text for text in answer if text not in members])
        ]
        for positions, index, scores in self._pool_scores([subset for subset, _ in asked]):
            loss = loss + ranking_loss(scores, index.marks([asked[n][1] for n in positions]))
        return loss / len(choices)

    def _explore(
        self, questions: Sequence[Question], starts: Sequence[Sentences], answers: Sequence[Sequence[Sentences]]
    ) -> list[list[Level]]:
        """Where a question's answers are known, a part of one always stays in the beam."""
        self._index(questions)
        explored: list[list[Level]] = [[] for _ in questions]
        beams = {n: [start] for n, start in enumerate(starts) if len(start) < len(questions[n].pool)}
        extras = [[*itertools.chain(*own), *self._strangers(answers, n)] for n, own in enumerate(answers)]
        with evaluating(self):
            while beams:
                subsets = [(questions[n], members) for n in beams for members in beams[n]]
                shortlists = iter(self._shortlists(subsets, anchored=not any(answers) and not self.sees_rest))
                grown = {n: _grown(beam, shortlists, extras[n]) for n, beam in beams.items()}
                scores = self._scores([(questions[n], members) for n in grown for members in grown[n]])
                for n, sets in grown.items():
                    part, whole = zip(*itertools.islice(scores, len(sets)), strict=True)
                    explored[n].append(level := Level(sets, list(part), list(whole)))
                    beams[n] = _beam(level, answers[n])
                    if len(sets[0]) >= self._last_size(questions[n], len(starts[n]), explored[n], answers[n]):
                        del beams[n]
        return explored

    def _strangers(self, answers: Sequence[Sequence[Sentences]], number: int) -> list[str]:
        """Other questions' leaves. Without them, the only remote sentences that training met would be right ones."""
        others = [] if self.sees_rest else [*answers[number + 1 :], *answers[:number]]
        return list(itertools.islice((text for own in others for answer in own for text in answer), _STRANGERS))

    def _last_size(self, question: Question, given: int, levels: list[Level], answers: Sequence[Sentences]) -> int:
        if answers:
            size = max(map(len, answers)) + _LOOK_AHEAD - self.sees_rest
        else:
            best = max(levels, key=lambda level: max(level.whole))
            size = max(len(best.sets[0]) + _LOOK_AHEAD, given + _RANKING_SIZES * self._is_large(question))
        return min(size, len(question.pool), given + _MOST_MEMBERS)

    def _scores(self, subsets: Sequence[Subset]) -> Iterator[list[float]]:
        for start in range(0, len(subsets), _SETS_A_PASS):
            yield from self.scorer(self.encoder, subsets[start : start + _SETS_A_PASS]).scores.tolist()

    def _is_large(self, question: Question) -> bool:
        return len(question.pool) > _LARGE_POOL and not self.sees_rest

    def _index(self, questions: Sequence[Question]) -> None:
        """Large pools are known by identity, since hashing one for each lookup would take as long as a search."""
        self.loaded()
        pools = {id(question.pool): question.pool for question in questions if self._is_large(question)}
        # In one pass, rather than a question at a time.
        self.encoder([text for one in questions for text in (one.goal, *(() if self._is_large(one) else one.pool))])
        device = self.scorer.word.weight.device
        held = {key: index for key, index in self._indexes.items() if index.vectors.device == device}
        with torch.inference_mode(False):
            self._indexes = {key: held.get(key) or Index.of(pool, self.encoder, device) for key, pool in pools.items()}

    def _pool_scores(self, subsets: Sequence[Subset]) -> Iterator[tuple[list[int], Index, Tensor]]:
        """For each large pool: the positions of its subsets, and their ``[subsets, pool]`` scores."""
        by_pool = defaultdict(list)
        for position, (question, _) in enumerate(subsets):
            if self._is_large(question):
                by_pool[id(question.pool)].append(position)
        for key, positions in by_pool.items():
            assert self.shortlister
            index, mine = self._indexes[key], [subsets[n] for n in positions]
            scores = self.shortlister(self.scorer(self.encoder, mine), index)
            yield positions, index, scores.masked_fill(index.marks([members for _, members in mine]), NEVER)

    def _shortlists(self, subsets: Sequence[Subset], anchored: bool) -> list[Sequence[str]]:
        """If ``anchored``, a set starts near its goal, so that remote look-alikes cannot crowd the beam."""
        shortlists: list[Sequence[str]] = [question.pool for question, _ in subsets]
        asking = []
        for position, (question, members) in enumerate(subsets):
            if anchored and not members:
                shortlists[position] = self._nearest(question)
            else:
                asking.append(position)
        for positions, index, scores in self._pool_scores([subsets[position] for position in asking]):
            for position, best in zip(positions, scores.topk(_SHORTLIST).indices.tolist(), strict=True):
                shortlists[asking[position]] = [index.pool[n] for n in best]
        return shortlists

    def _nearest(self, question: Question) -> list[str]:
        goal, pool = self.encoder([question.goal])[0].vector, question.pool
        index = self._indexes.get(id(pool))
        vectors = index.vectors if index else torch.stack([reading.vector for reading in self.encoder(pool)])
        likeness = (vectors * goal.to(vectors.device)).sum(dim=1)
        return [pool[n] for n in likeness.topk(min(_ANCHORS, len(pool))).indices.tolist()]


def _grown(beam: list[Sentences], shortlists: Iterator[Sequence[str]], extras: Sequence[str]) -> list[Sentences]:
    pairs = ((members, text) for members in beam for text in itertools.chain(next(shortlists), extras))
    return list(dict.fromkeys(tuple(sorted((*members, text))) for members, text in pairs if text not in members))


def _beam(level: Level, answers: Sequence[Sentences]) -> list[Sentences]:
    larger = [answer for answer in answers if len(answer) > len(level.sets[0])]
    on_track = (members for members in level.best(len(level.sets)) if is_part(members, larger)) if larger else ()
    return list(dict.fromkeys([*itertools.islice(on_track, 1), *level.best(_WIDTH)]))[:_WIDTH]


def _chances(scores: Sequence[float]) -> list[float]:
    return torch.tensor(scores).softmax(dim=0).tolist()


def _chosen(levels: Sequence[Level]) -> Chosen:
    answers = [level for level in levels if len(level.sets[0]) > 1] or levels
    sets = [members for level in answers for members in level.sets]
    chances = _chances([score for level in answers for score in level.whole])
    support: dict[str, float] = defaultdict(float)
    for level in levels:
        for members, chance in zip(level.sets, _chances(level.part), strict=True):
            for text in members:
                support[text] += chance
    ranked = sorted(zip(sets, chances, strict=True), key=lambda pair: -pair[1])
    return Chosen(ranked, tuple(sorted(support, key=lambda text: -support[text])))

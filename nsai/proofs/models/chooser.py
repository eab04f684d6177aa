"""A beam search over sets of sentences, which picks the leaves of a whole proof or the premises of one step."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nsai.networks.modes import evaluating
from nsai.proofs.models.set_losses import MASKED_LOGIT, BeamLevel, Choice, is_part, ranking_loss, set_loss
from nsai.proofs.models.set_scorer import Question, SetScorer, Subset
from nsai.proofs.models.shortlist import PoolIndex, Shortlister
from nsai.proofs.models.word_overlap import MAX_SETS
from nsai.proofs.models.words import WordEncoder
from nsai.proofs.trees import Sentences

_BEAM_WIDTH = 4
_MAX_SMALL_POOL = 64  # in a larger pool, only a shortlist is tried as a set's next member
_SHORTLIST_SIZE = 24
_FIRST_MEMBERS = 10  # in retrieval, a set starts with one of this many sentences nearest to the goal
_IN_BATCH_NEGATIVES = 8
_LOOK_AHEAD = 2  # the sizes that are tried past the best one so far
_MIN_LARGE_POOL_LEVELS = 6  # so that the search meets enough sentences to rank
_MAX_LEVELS = 20
_MIN_RELATIVE_PROBABILITY = 0.05  # a set below this share of the best set's probability is not worth following up
_SETS_PER_PASS = MAX_SETS // 8


class Chosen(NamedTuple):
    """A `Chooser`'s answer to one question.

    Attributes:
        sets: The candidate sets with their probabilities, which sum to 1, the likeliest first.
        ranking: The sentences that the search came across, the likeliest first.
    """

    sets: list[tuple[Sentences, float]]
    ranking: Sentences

    def likeliest(self, count: int) -> list[tuple[Sentences, float]]:
        """Return up to ``count`` of the best sets, without those that are far less likely than the first."""
        return [(members, p) for members, p in self.sets[:count] if p >= _MIN_RELATIVE_PROBABILITY * self.sets[0][1]]


class Chooser(nn.Module):
    """Chooses a set of sentences for a goal, by a beam search that adds one member per level.

    A `SetScorer` on a frozen sentence encoder scores every extension of the sets in the beam. In a large pool, a
    `Shortlister` first narrows down the sentences to extend a set with. It looks at the whole pool again for each
    set, so a sentence that has nothing in common with the goal can be reached through the other members.

    The size of both networks depends on the encoder, so they are built by `loaded` or by loading a state dict.

    Args:
        encoder: A sentence encoder on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        sees_rest: Whether the sentences left outside a set count towards its score. It is true for choosing a
            step's premises, where the whole pool is always tried, and false for retrieving leaves.
    """

    def __init__(self, encoder: str = "sentence-transformers/all-MiniLM-L6-v2", sees_rest: bool = False) -> None:
        super().__init__()
        self.encoder = WordEncoder(encoder)
        self.sees_rest = sees_rest
        # By the id() of the pool, since hashing a corpus for each lookup would take as long as the search.
        self._indexes: dict[int, PoolIndex] = {}

    def loaded(self) -> None:
        """Fetch the encoder and build the networks, if that is not done yet. Call it before making an optimiser."""
        self.set_extra_state(self.get_extra_state())

    def get_extra_state(self) -> int:
        """Return the size of the encoder's vectors, which torch keeps in the state dict."""
        return self.encoder.loaded().config.hidden_size

    def set_extra_state(self, features: int) -> None:
        """Build the networks for vectors of this size. Torch calls this before it loads their weights."""
        if not hasattr(self, "scorer"):
            self.scorer = SetScorer(features, self.sees_rest)
            self.shortlister = None if self.sees_rest else Shortlister(features, self.scorer)
            self.to(self.encoder.get_buffer("_place").device).train(self.training)

    def choose(self, questions: Sequence[Question], given: Sequence[Sentences] | None = None) -> list[Chosen]:
        """Search for the best sets for each question.

        Args:
            questions: The goals, each with its pool.
            given: For each question, sentences that all of its sets must contain.

        Returns:
            An answer per question. Its sets have two sentences or more, unless the pool has only one.
        """
        starts = [tuple(sorted(members)) for members in given or [()] * len(questions)]
        explored = self._beam_search(questions, starts, answers=[()] * len(questions))
        return [_rank(levels) for levels in explored]

    def loss(self, choices: Sequence[Choice]) -> Tensor:
        """Run the search, and compute `set_loss` on the sets that it tried plus the shortlister's `ranking_loss`.

        Returns:
            The mean over the choices, a scalar.
        """
        questions, answers = zip(*choices, strict=True)
        explored = self._beam_search(questions, starts=[()] * len(choices), answers=answers)
        loss = set_loss(choices, explored, lambda subsets: self.scorer(self.encoder, subsets).scores)
        subsets, targets = _shortlist_examples(choices, explored)
        for positions, index, scores in self._score_large_pools(subsets):
            loss = loss + ranking_loss(scores, index.mask([targets[n] for n in positions]))
        return loss / len(choices)

    def _beam_search(
        self, questions: Sequence[Question], starts: Sequence[Sentences], answers: Sequence[Sequence[Sentences]]
    ) -> list[list[BeamLevel]]:
        """Search for all questions together, without gradients or dropout.

        Args:
            starts: The set that each question's search starts from.
            answers: Each question's correct sets in training, and none otherwise.

        Returns:
            For each question, every set that was scored, level by level.
        """
        self._prepare(questions)
        explored: list[list[BeamLevel]] = [[] for _ in questions]
        # By the position of the question. A question leaves when its search ends.
        beams = {n: [start] for n, start in enumerate(starts) if len(start) < len(questions[n].pool)}
        always_tried = [self._training_candidates(answers, n) for n in range(len(questions))]
        start_near_goal = not any(answers) and not self.sees_rest
        with evaluating(self):
            while beams:
                subsets = [(questions[n], members) for n, beam in beams.items() for members in beam]
                shortlists = iter(self._shortlists(subsets, start_near_goal))
                extended = {n: _extend(beam, shortlists, always_tried[n]) for n, beam in beams.items()}
                scores = self._score_sets([(questions[n], members) for n in extended for members in extended[n]])
                for n, sets in extended.items():
                    part_scores, whole_scores = zip(*itertools.islice(scores, len(sets)), strict=True)
                    level = BeamLevel(sets, list(part_scores), list(whole_scores))
                    explored[n].append(level)
                    if level.set_size < self._max_size(questions[n], len(starts[n]), explored[n], answers[n]):
                        beams[n] = _next_beam(level, answers[n])
                    else:
                        del beams[n]
        return explored

    def _training_candidates(self, answers: Sequence[Sequence[Sentences]], position: int) -> list[str]:
        """List the sentences that a question tries besides its shortlists: its answers', and in-batch negatives."""
        own = [text for answer in answers[position] for text in answer]
        if self.sees_rest:
            return own
        # Without other questions' leaves, the only sentences far from the goal that training met would be right ones.
        other_questions = [*answers[position + 1 :], *answers[:position]]
        negatives = (text for theirs in other_questions for answer in theirs for text in answer)
        return [*own, *itertools.islice(negatives, _IN_BATCH_NEGATIVES)]

    def _max_size(
        self, question: Question, start_size: int, levels: list[BeamLevel], answers: Sequence[Sentences]
    ) -> int:
        """Return the size of set at which a question's search ends, as far as the levels so far show."""
        if answers:
            # Sets that are too large are the negatives from which the scorer learns when to stop.
            overshoot = _LOOK_AHEAD - 1 if self.sees_rest else _LOOK_AHEAD
            size = max(map(len, answers)) + overshoot
        else:
            best = max(levels, key=lambda level: max(level.whole_scores))
            size = best.set_size + _LOOK_AHEAD
            if self._has_large_pool(question):
                size = max(size, start_size + _MIN_LARGE_POOL_LEVELS)
        return min(size, len(question.pool), start_size + _MAX_LEVELS)

    def _score_sets(self, subsets: Sequence[Subset]) -> Iterator[list[float]]:
        """Yield each subset's part score and whole score."""
        for start in range(0, len(subsets), _SETS_PER_PASS):
            yield from self.scorer(self.encoder, subsets[start : start + _SETS_PER_PASS]).scores.tolist()

    def _has_large_pool(self, question: Question) -> bool:
        return len(question.pool) > _MAX_SMALL_POOL and not self.sees_rest

    def _prepare(self, questions: Sequence[Question]) -> None:
        """Encode the goals and the small pools in one call, and index the large pools."""
        self.loaded()
        texts = []
        large_pools = {}
        for question in questions:
            texts.append(question.goal)
            if self._has_large_pool(question):
                large_pools[id(question.pool)] = question.pool
            else:
                texts += question.pool
        self.encoder(texts)

        device = self.scorer.word.weight.device
        indexes = {}
        for key, pool in large_pools.items():
            index = self._indexes.get(key)
            # After unpickling, a key is the id of an object that is gone, and another pool may have that id now.
            if index is None or index.pool is not pool or index.vectors.device != device:
                with torch.inference_mode(False):  # training may use an index that validation built
                    index = PoolIndex.build(pool, self.encoder, device)
            indexes[key] = index
        self._indexes = indexes

    def _score_large_pools(self, subsets: Sequence[Subset]) -> Iterator[tuple[list[int], PoolIndex, Tensor]]:
        """Run the shortlister for the subsets that have a large pool.

        Yields:
            For each such pool, the positions of its subsets, its index, and the ``[its subsets, sentences]`` scores,
            in which a set's own members are masked.
        """
        positions_by_pool = defaultdict(list)
        for position, (question, _) in enumerate(subsets):
            if self._has_large_pool(question):
                positions_by_pool[id(question.pool)].append(position)
        for key, positions in positions_by_pool.items():
            assert self.shortlister
            index = self._indexes[key]
            pool_subsets = [subsets[position] for position in positions]
            scores = self.shortlister(self.scorer(self.encoder, pool_subsets), index)
            is_member = index.mask([members for _, members in pool_subsets])
            yield positions, index, scores.masked_fill(is_member, MASKED_LOGIT)

    def _shortlists(self, subsets: Sequence[Subset], start_near_goal: bool) -> list[Sequence[str]]:
        """List the sentences to try as each subset's next member. A small pool is tried whole.

        Args:
            start_near_goal: Whether an empty set tries only the sentences nearest to its goal, so that sentences
                which resemble each other but not the goal cannot fill the beam.
        """
        shortlists: list[Sequence[str]] = [question.pool for question, _ in subsets]
        remaining = []
        for position, (question, members) in enumerate(subsets):
            if start_near_goal and not members:
                shortlists[position] = self._nearest_to_goal(question)
            else:
                remaining.append(position)
        for positions, index, scores in self._score_large_pools([subsets[position] for position in remaining]):
            for position, best in zip(positions, scores.topk(_SHORTLIST_SIZE).indices.tolist(), strict=True):
                shortlists[remaining[position]] = [index.pool[n] for n in best]
        return shortlists

    def _nearest_to_goal(self, question: Question) -> list[str]:
        pool = question.pool
        goal = self.encoder([question.goal])[0].vector
        if self._has_large_pool(question):
            vectors = self._indexes[id(pool)].vectors
        else:
            vectors = torch.stack([sentence.vector for sentence in self.encoder(pool)])
        cosines = (vectors * goal.to(vectors.device)).sum(dim=1)
        return [pool[n] for n in cosines.topk(min(_FIRST_MEMBERS, len(pool))).indices.tolist()]


def _extend(beam: list[Sentences], shortlists: Iterator[Sequence[str]], always_tried: Sequence[str]) -> list[Sentences]:
    """List the distinct sets that add one sentence to a set of the beam. Each of those takes the next shortlist."""
    extended: dict[Sentences, None] = {}
    for members in beam:
        for text in itertools.chain(next(shortlists), always_tried):
            if text not in members:
                extended[tuple(sorted((*members, text)))] = None
    return list(extended)


def _next_beam(level: BeamLevel, answers: Sequence[Sentences]) -> list[Sentences]:
    """Keep the best sets. In training, the best part of an answer is always among them (teacher forcing)."""
    best = level.best_parts(_BEAM_WIDTH)
    unfinished = [answer for answer in answers if len(answer) > level.set_size]
    if unfinished:
        for members in level.best_parts(len(level.sets)):
            if is_part(members, unfinished):
                return list(dict.fromkeys([members, *best]))[:_BEAM_WIDTH]
    return best


def _shortlist_examples(
    choices: Sequence[Choice], explored: Sequence[list[BeamLevel]]
) -> tuple[list[Subset], list[list[str]]]:
    """List the subsets that the shortlister trains on, and for each the sentences that it should rank first.

    The subsets are the empty set and each level's best set, right or wrong. The targets are what each lacks of its
    question's first answer.
    """
    subsets = []
    targets = []
    for (question, answers), levels in zip(choices, explored, strict=True):
        for members in [(), *(level.best_parts(1)[0] for level in levels)]:
            missing = [text for text in answers[0] if text not in members]
            if missing:
                subsets.append((question, members))
                targets.append(missing)
    return subsets, targets


def _rank(levels: Sequence[BeamLevel]) -> Chosen:
    """Rank the sets by a softmax over all whole scores, and the sentences by their sets' part probabilities."""
    answer_levels = [level for level in levels if level.set_size > 1] or levels
    sets = [members for level in answer_levels for members in level.sets]
    probabilities = _softmax([score for level in answer_levels for score in level.whole_scores])
    ranked_sets = sorted(zip(sets, probabilities, strict=True), key=lambda pair: -pair[1])

    mass: dict[str, float] = defaultdict(float)
    for level in levels:
        for members, probability in zip(level.sets, _softmax(level.part_scores), strict=True):
            for text in members:
                mass[text] += probability
    return Chosen(ranked_sets, tuple(sorted(mass, key=lambda text: -mass[text])))


def _softmax(scores: Sequence[float]) -> list[float]:
    return torch.tensor(scores).softmax(dim=0).tolist()

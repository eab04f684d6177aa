"""The Entailer, which proposes the next step of a proof."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from nsai.errors import require
from nsai.proofs.examples import StepExample
from nsai.proofs.models.chooser import Chooser
from nsai.proofs.models.set_scorer import Question
from nsai.proofs.models.words import stems_of
from nsai.proofs.models.writer import MOST_SENTENCES, Mark, Piece, Prompt, Writer, Written
from nsai.proofs.trees import Sentences, Step


class Draft(NamedTuple):
    """What is known of a next step before anything is written."""

    question: Question
    premises: Sentences = ()
    p: float = 1.0  # the most that its P can be


class Proposal(NamedTuple):
    step: Step
    p: float


class Malformed(NamedTuple):
    reason: str


class Entailer(nn.Module, ABC):
    """Writes steps with a T5 model, its ``writer``."""

    def __init__(self, name: str, dropout: float) -> None:
        super().__init__()
        self.writer = Writer(name, dropout)

    def loaded(self) -> None:
        """Fetch the pretrained weights, unless a state dict has supplied them."""
        self.writer.loaded()

    @abstractmethod
    def loss(self, lessons: Sequence[StepExample]) -> dict[str, Tensor]:
        """The named parts of the loss."""

    def draft(self, questions: Sequence[Question], beams: int) -> list[list[Draft]]:
        """For each question, the drafts that `propose` can write out."""
        return [[Draft(question)] for question in questions]

    @abstractmethod
    def propose(
        self, drafts: Sequence[Draft], beams: int, wordings: int, written: Written
    ) -> list[list[Proposal | Malformed]]:
        """Each draft's steps. ``written`` holds what this search has generated so far."""


class TextEntailer(Entailer):
    """The source's Entailer. It reads the whole state as text, and writes the premises' ids and the conclusion.

    Args:
        name: A T5 model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        dropout: T5's.
    """

    def __init__(self, name: str = "google/flan-t5-small", dropout: float = 0.0) -> None:
        super().__init__(name, dropout)

    def loss(self, lessons: Sequence[StepExample]) -> dict[str, Tensor]:
        prompts, answers = [], []
        for (question, _), step in lessons:
            prompts.append(_prompt(question.goal, question.pool))
            premises = sorted(map(question.pool.index, step.premises))
            answers.append((*premises, *_ending(step, question)))
        return {"writing": self.writer.loss(prompts, answers)}

    def propose(
        self, drafts: Sequence[Draft], beams: int, wordings: int, written: Written
    ) -> list[list[Proposal | Malformed]]:
        questions = [draft.question for draft in drafts]
        prompts = [_prompt(question.goal, question.pool) for question in questions]
        self.writer.write(prompts, beams, written)
        return [
            [_parsed(answer, question, p) for answer, p in written[prompt]]
            for question, prompt in zip(questions, prompts, strict=True)
        ]


class PointingEntailer(Entailer):
    """A `Chooser` picks the premises, and T5 writes the conclusion from those, the hypothesis and some key words.

    So each premise exists, the beams differ in their premises, and the inputs are short. P is the premises'
    probability times the conclusion's.

    Args:
        name: A T5 model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        dropout: T5's.
        encoder: The frozen sentence encoder beneath the chooser.
    """

    def __init__(
        self,
        name: str = "google/flan-t5-small",
        dropout: float = 0.0,
        encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
    ) -> None:
        super().__init__(name, dropout)
        self.chooser = Chooser(encoder, sees_rest=True)

    def loaded(self) -> None:
        super().loaded()
        self.chooser.loaded()

    def loss(self, lessons: Sequence[StepExample]) -> dict[str, Tensor]:
        losses = {}
        if choices := [choice for choice, _ in lessons if len(choice.question.pool) > 2]:
            losses["choosing"] = self.chooser.loss(choices)
        if unfinished := [(question, step) for (question, _), step in lessons if not _is_all(step.premises, question)]:
            prompts = [_writing_prompt(step.premises, question) for question, step in unfinished]
            losses["writing"] = self.writer.loss(prompts, [_ending(step, question) for question, step in unfinished])
        return losses

    def draft(self, questions: Sequence[Question], beams: int) -> list[list[Draft]]:
        return [
            [
                Draft(question, _in_pool_order(premises, question), chance)
                for premises, chance in chosen.likeliest(beams)
            ]
            for question, chosen in zip(questions, self.chooser.choose(questions), strict=True)
        ]

    def propose(
        self, drafts: Sequence[Draft], beams: int, wordings: int, written: Written
    ) -> list[list[Proposal | Malformed]]:
        prompts = [
            () if _is_all(premises, asked) else _writing_prompt(premises, asked) for asked, premises, _ in drafts
        ]
        self.writer.write(list(filter(None, prompts)), wordings, written)
        endings = (written[prompt] if prompt else [((Mark.DONE,), 1.0)] for prompt in prompts)
        return [
            [_ended(premises, ending, question, chance * p) for ending, p in own]
            for (question, premises, chance), own in zip(drafts, endings, strict=True)
        ]


def _prompt(goal: str, sentences: Sequence[str]) -> Prompt:
    require(
        len(sentences) <= MOST_SENTENCES,
        f"The Entailer reads up to {MOST_SENTENCES} sentences, and {goal!r} has {len(sentences)}. Use a retriever.",
    )
    return (Mark.GOAL, goal, *(piece for number, text in enumerate(sentences) for piece in (number, text)))


def _writing_prompt(premises: Sentences, question: Question) -> Prompt:
    """It ends with the premises' words that the goal or another sentence has too, which a conclusion mostly keeps."""
    premises = _in_pool_order(premises, question)
    wanted = {stem for text in (question.goal, *question.pool) if text not in premises for stem in stems_of(text)}
    words = dict.fromkeys(word for text in premises for word in text.split() if wanted.intersection(stems_of(word)))
    return (*_prompt(question.goal, premises), Mark.KEEP, " ".join(words))


def _ending(step: Step, question: Question) -> Prompt:
    return (Mark.DONE,) if step.conclusion == question.goal else (Mark.SO, step.conclusion)


def _is_all(premises: Sentences, question: Question) -> bool:
    """A step that leaves nothing over can only end the proof."""
    return len(premises) == len(question.pool)


def _in_pool_order(premises: Sentences, question: Question) -> Sentences:
    return tuple(text for text in question.pool if text in premises)


def _parsed(answer: Sequence[Piece], question: Question, p: float) -> Proposal | Malformed:
    numbers = list(itertools.takewhile(lambda piece: isinstance(piece, int), answer))
    if any(number not in range(len(question.pool)) for number in numbers):
        return Malformed("unknown_premise")
    premises = tuple(text for number, text in enumerate(question.pool) if number in numbers)
    return _ended(premises, answer[len(numbers) :], question, p)


def _ended(premises: Sentences, ending: Sequence[Piece], question: Question, p: float) -> Proposal | Malformed:
    match ending:
        case [Mark.DONE]:
            return Proposal(Step(premises, question.goal), p)
        case [Mark.SO, str(conclusion)]:
            return Proposal(Step(premises, conclusion), p)
    return Malformed("bad_syntax")

"""The Entailer, which proposes the next step of a proof.

There are two kinds. `TextEntailer` has T5 write the whole step, and `PointingEntailer` chooses the premises with a
small network and has T5 write only the conclusion. Both propose in two stages, `Entailer.draft` and then
`Entailer.propose`, so that the search can drop an unlikely step before T5 runs.
"""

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
from nsai.proofs.models.writer import MAX_SENTENCES, AnswerCache, Mark, Piece, Pieces, Writer
from nsai.proofs.trees import Sentences, Step


class Draft(NamedTuple):
    """What is known about a next step before T5 writes anything.

    Attributes:
        question: The goal, and the sentences that the step may use.
        premises: The premises, if they are chosen already.
        p: An upper bound on the probability P of any step that is written from this draft.
    """

    question: Question
    premises: Sentences = ()
    p: float = 1.0


class Proposal(NamedTuple):
    """A step that the Entailer has written, with its probability P."""

    step: Step
    p: float


class Malformed(NamedTuple):
    """Stands in for a proposal that was rejected. The reason is one of the search's `REASONS`."""

    reason: str


class Entailer(nn.Module, ABC):
    """The base class of the models that propose steps. Its ``writer`` is a T5 model.

    Args:
        name: A T5 model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        dropout: T5's dropout rate.
    """

    def __init__(self, name: str, dropout: float) -> None:
        super().__init__()
        self.writer = Writer(name, dropout)

    def loaded(self) -> None:
        """Fetch the pretrained weights, unless a state dict has supplied them."""
        self.writer.loaded()

    @abstractmethod
    def loss(self, examples: Sequence[StepExample]) -> dict[str, Tensor]:
        """Compute the training loss, as named scalars that are to be added up."""

    def draft(self, questions: Sequence[Question], beams: int) -> list[list[Draft]]:
        """Return up to ``beams`` drafts for each question. By default there is one, which leaves everything open."""
        return [[Draft(question)] for question in questions]

    @abstractmethod
    def propose(
        self, drafts: Sequence[Draft], beams: int, wordings: int, cache: AnswerCache
    ) -> list[list[Proposal | Malformed]]:
        """Write the drafts out as steps.

        Args:
            drafts: Some of the results of `draft`.
            beams: How many steps to write for a draft whose premises are open.
            wordings: How many conclusions to write for a draft whose premises are chosen.
            cache: What T5 has written so far in this search. New answers are added to it.

        Returns:
            Each draft's steps, with a `Malformed` in place of each answer that is not a step.
        """


class TextEntailer(Entailer):
    """The paper's Entailer. T5 reads the goal and the numbered pool, and writes the premises' numbers and a conclusion.

    P is the geometric mean of the probabilities of the tokens that it writes.

    Args:
        name: A T5 model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        dropout: T5's dropout rate.
    """

    def __init__(self, name: str = "google/flan-t5-small", dropout: float = 0.0) -> None:
        super().__init__(name, dropout)

    def loss(self, examples: Sequence[StepExample]) -> dict[str, Tensor]:
        """Return T5's cross-entropy per token, under the name ``writing``."""
        prompts = []
        answers = []
        for (question, _), step in examples:
            premise_numbers = sorted(map(question.pool.index, step.premises))
            prompts.append(_prompt(question.goal, question.pool))
            answers.append((*premise_numbers, *_conclusion_pieces(step, question)))
        return {"writing": self.writer.loss(prompts, answers)}

    def propose(
        self, drafts: Sequence[Draft], beams: int, wordings: int, cache: AnswerCache
    ) -> list[list[Proposal | Malformed]]:
        """Write ``beams`` whole steps for each draft."""
        questions = [draft.question for draft in drafts]
        prompts = [_prompt(question.goal, question.pool) for question in questions]
        self.writer.write(prompts, beams, cache)
        return [
            [_parse_step(answer, question, p) for answer, p in cache[prompt]]
            for question, prompt in zip(questions, prompts, strict=True)
        ]


class PointingEntailer(Entailer):
    """A `Chooser` picks the premises, and T5 writes the conclusion from those, the hypothesis and some keywords.

    So every premise exists, the beams differ in their premises, and T5's inputs are short. P is the premises'
    probability times the geometric mean of the probabilities of the conclusion's tokens.

    Args:
        name: A T5 model on the Hugging Face hub, or a folder that ``save_pretrained`` wrote.
        dropout: T5's dropout rate.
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
        """Fetch the pretrained weights and build the chooser, unless a state dict has supplied them."""
        super().loaded()
        self.chooser.loaded()

    def loss(self, examples: Sequence[StepExample]) -> dict[str, Tensor]:
        """Return the chooser's loss as ``choosing`` and T5's as ``writing``. One that has no examples is left out."""
        losses = {}
        # A step takes at least two premises, so a pool of two leaves no choice.
        choices = [example.choice for example in examples if len(example.choice.question.pool) > 2]
        if choices:
            losses["choosing"] = self.chooser.loss(choices)

        prompts = []
        answers = []
        for (question, _), step in examples:
            if not _uses_whole_pool(step.premises, question):
                prompts.append(_conclusion_prompt(step.premises, question))
                answers.append(_conclusion_pieces(step, question))
        if prompts:
            losses["writing"] = self.writer.loss(prompts, answers)
        return losses

    def draft(self, questions: Sequence[Question], beams: int) -> list[list[Draft]]:
        """Choose up to ``beams`` sets of premises for each question."""
        return [
            [Draft(question, _in_pool_order(premises, question), p) for premises, p in chosen.likeliest(beams)]
            for question, chosen in zip(questions, self.chooser.choose(questions), strict=True)
        ]

    def propose(
        self, drafts: Sequence[Draft], beams: int, wordings: int, cache: AnswerCache
    ) -> list[list[Proposal | Malformed]]:
        """Write ``wordings`` conclusions for each draft. One that uses the whole pool just concludes the goal."""
        prompts = {
            position: _conclusion_prompt(draft.premises, draft.question)
            for position, draft in enumerate(drafts)
            if not _uses_whole_pool(draft.premises, draft.question)
        }
        self.writer.write(list(prompts.values()), wordings, cache)
        proposals = []
        for position, (question, premises, premises_p) in enumerate(drafts):
            answers = cache[prompts[position]] if position in prompts else [((Mark.DONE,), 1.0)]
            proposals.append([_parse_conclusion(answer, premises, question, premises_p * p) for answer, p in answers])
        return proposals


def _prompt(goal: str, sentences: Sequence[str]) -> Pieces:
    """Build ``GOAL goal 0 sentence 1 sentence ...``."""
    require(
        len(sentences) <= MAX_SENTENCES,
        f"The Entailer reads up to {MAX_SENTENCES} sentences, and {goal!r} has {len(sentences)}. Use a retriever.",
    )
    pieces: list[Piece] = [Mark.GOAL, goal]
    for number, text in enumerate(sentences):
        pieces += [number, text]
    return tuple(pieces)


def _conclusion_prompt(premises: Sentences, question: Question) -> Pieces:
    """Build ``GOAL goal 0 premise 1 premise ... KEYWORDS keywords``.

    The keywords are the premises' words that the goal or another sentence of the pool has too. Later steps need
    them, so a conclusion mostly keeps them.
    """
    premises = _in_pool_order(premises, question)
    others = [text for text in (question.goal, *question.pool) if text not in premises]
    other_stems = {stem for text in others for stem in stems_of(text)}
    keywords = [word for text in premises for word in text.split() if other_stems.intersection(stems_of(word))]
    return (*_prompt(question.goal, premises), Mark.KEYWORDS, " ".join(dict.fromkeys(keywords)))


def _conclusion_pieces(step: Step, question: Question) -> Pieces:
    """Build the end of an answer: ``DONE`` if the step concludes the goal, and else ``CONCLUSION text``."""
    return (Mark.DONE,) if step.conclusion == question.goal else (Mark.CONCLUSION, step.conclusion)


def _uses_whole_pool(premises: Sentences, question: Question) -> bool:
    """Return whether a step leaves no sentence over, in which case it can only end the proof."""
    return len(premises) == len(question.pool)


def _in_pool_order(premises: Sentences, question: Question) -> Sentences:
    return tuple(text for text in question.pool if text in premises)


def _parse_step(answer: Sequence[Piece], question: Question, p: float) -> Proposal | Malformed:
    """Read an answer that has the premises' numbers and then a conclusion."""
    numbers = list(itertools.takewhile(lambda piece: isinstance(piece, int), answer))
    if any(number not in range(len(question.pool)) for number in numbers):
        return Malformed("unknown_premise")
    premises = tuple(text for number, text in enumerate(question.pool) if number in numbers)
    return _parse_conclusion(answer[len(numbers) :], premises, question, p)


def _parse_conclusion(
    pieces: Sequence[Piece], premises: Sentences, question: Question, p: float
) -> Proposal | Malformed:
    """Read what `_conclusion_pieces` builds."""
    match pieces:
        case [Mark.DONE]:
            return Proposal(Step(premises, question.goal), p)
        case [Mark.CONCLUSION, str(conclusion)]:
            return Proposal(Step(premises, conclusion), p)
    return Malformed("bad_syntax")

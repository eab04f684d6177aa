"""The description of a proof model's training data."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field

from nsai.errors import require
from nsai.proofs.examples import EntailerExamples, ExampleGenerator, PairExamples
from nsai.proofs.trees import Problem
from nsai.spec import Spec


class ProofSpec(Spec):
    """What the training trees settle about a proof model. Its sizes are those of the pretrained models.

    Attributes:
        role: The model that the training examples are for: entailer, retriever, verifier or navigator.
        texts: The sentences of the training examples, which a frozen encoder embeds once before training.
    """

    role: str
    texts: Sequence[str] = Field(default=(), exclude=True)

    @classmethod
    def of(cls, problems: Sequence[Problem], examples: ExampleGenerator) -> Self:
        """Describe the examples that are drawn from these training problems."""
        if isinstance(examples, PairExamples):  # a cross-encoder reads each pair anew
            return cls(role=examples.role)
        steps = (step for problem in problems for step in problem.steps)
        texts = [text for step in steps for text in (*step.premises, step.conclusion)]
        if not isinstance(examples, EntailerExamples) or examples.distractors:
            pools = dict.fromkeys(problem.facts for problem in problems)  # many problems may share one corpus
            texts += [text for facts in pools for text in facts.texts]
        return cls(role=examples.role, texts=texts)

    def require_same_layers(self, other: Self) -> None:
        """Refuse the examples of another kind of model."""
        require(
            self.role == other.role,
            f"This model is the {self.role}, but the examples are the {other.role}'s. Set --data.examples.",
        )

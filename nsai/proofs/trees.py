"""Problems, steps and proofs. A node of a tree is its text."""

import functools
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nsai.errors import require

Sentences = tuple[str, ...]


class Step(NamedTuple):
    premises: Sentences
    conclusion: str


class Facts:
    """The sentences that a proof may start from.

    Attributes:
        by_id: Each id's text.
        texts: Each text once.
        id_of: Each text's first id.
    """

    def __init__(self, by_id: Mapping[str, str]) -> None:
        require(bool(by_id), "A proof needs at least one sentence to start from.")
        self.by_id = dict(by_id)
        self.id_of = {text: name for name, text in reversed(self.by_id.items())}
        self.texts: Sentences = tuple(dict.fromkeys(self.by_id.values()))

    def official_id(self, text: str) -> str:
        """``sentN``, where N is the text's place among the sentences."""
        return f"sent{self._places[text]}"

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {text: place for place, text in reversed(list(enumerate(self.by_id.values(), start=1)))}

    @functools.cached_property
    def checksum(self) -> str:
        """Tells a scorer whether predictions were made from these sentences."""
        return f"{zlib.crc32(chr(10).join(self.by_id.values()).encode()):08x}"

    @classmethod
    def numbered(cls, texts: Iterable[str]) -> "Facts":
        require(not isinstance(texts, str), "Give a list of sentences, not one text.")
        return cls({f"sent{number}": text for number, text in enumerate(texts, start=1)})


class Reference(NamedTuple):
    """A gold proof as the official scorer takes it.

    Attributes:
        proof: In the official notation.
        sentences: What its ids stand for.
        intermediates: Each conclusion's text by its id, the hypothesis among them.
        by_text: Whether a prediction has other sentences than the proof, so that leaves are compared by their text.
    """

    hypothesis: str
    proof: str
    sentences: Mapping[str, str]
    intermediates: Mapping[str, str]
    by_text: bool = False


@dataclass(frozen=True)
class Problem:
    """A hypothesis to prove from facts.

    Attributes:
        steps: The gold proof, if there is one, each step after those that it needs. The last gives the hypothesis.
    """

    id: str | int
    hypothesis: str
    facts: Facts
    steps: tuple[Step, ...] = ()
    reference: Reference | None = None

    def __post_init__(self) -> None:
        require(bool(self.hypothesis.strip()), f"The hypothesis of problem {self.id!r} is empty.")
        require(isinstance(self.facts, Facts), "Give the sentences as `Facts.numbered([...])`.")


class ScoredStep(NamedTuple):
    """A step with the Entailer's P, the Verifier's V and the Navigator's R. A score that was not taken is None."""

    premises: Sentences
    conclusion: str
    p: float | None = None
    v: float | None = None
    r: float | None = None


@dataclass
class Proof:
    """A well-formed tree, whose last step concludes the hypothesis.

    Attributes:
        confidence: The score that the search chose it by, from 0 to 1.
        cut_off: The search found no end, so the last step just joins what there was.
        weak: A step is poorly supported.
        candidates: Every step that the search scored for this problem.
        rejections: How many proposals it dropped, by reason.
        retrieved: The likeliest facts, if there is a retriever.
    """

    problem: Problem
    steps: tuple[ScoredStep, ...]
    confidence: float
    cut_off: bool = False
    weak: bool = False
    candidates: list[ScoredStep] = field(default_factory=list)
    rejections: dict[str, int] = field(default_factory=dict)
    retrieved: Sentences = ()


def leaves_of(steps: Sequence[Step | ScoredStep]) -> Sentences:
    """The premises that no earlier step concluded, in the order of their first use."""
    leaves: dict[str, None] = {}
    concluded = set()
    for step in steps:
        leaves.update((premise, None) for premise in step.premises if premise not in concluded)
        concluded.add(step.conclusion)
    return tuple(leaves)


def needed_steps(steps: Sequence[Step | ScoredStep]) -> list[int]:
    """The positions of the last step and of those that it rests on."""
    wanted, positions = {steps[-1].conclusion}, []
    for position in reversed(range(len(steps))):
        if steps[position].conclusion in wanted:
            wanted.remove(steps[position].conclusion)
            wanted.update(steps[position].premises)
            positions.append(position)
    return positions[::-1]


def subtrees(steps: Sequence[Step]) -> list[tuple[Step, ...]]:
    """For each step, the proof of its conclusion."""
    return [tuple(steps[n] for n in needed_steps(steps[: last + 1])) for last in range(len(steps))]

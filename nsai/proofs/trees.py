"""Problems, steps and proofs.

A proof is an entailment tree, stored as a sequence of steps in which each step comes after those that it needs. A
node is identified by its text, so a premise that equals an earlier conclusion is that conclusion. Ids such as
``sent1`` matter only in files.
"""

import functools
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nsai.errors import require

Sentences = tuple[str, ...]


class Step(NamedTuple):
    """One inference, in which the premises together entail the conclusion."""

    premises: Sentences
    conclusion: str


class Facts:
    """The sentences that a proof may start from.

    Attributes:
        by_id: The text of each id.
        texts: The distinct texts, in order.
        id_of: The id of each text. A text that is listed twice has its first id.
    """

    def __init__(self, by_id: Mapping[str, str]) -> None:
        require(bool(by_id), "A proof needs at least one sentence to start from.")
        self.by_id = dict(by_id)
        self.id_of = {text: name for name, text in reversed(self.by_id.items())}
        self.texts: Sentences = tuple(dict.fromkeys(self.by_id.values()))

    def official_id(self, text: str) -> str:
        """Return the text's id in EntailmentBank's notation: ``sentN``, where N is its position, counted from 1."""
        return f"sent{self._positions[text]}"

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, text in enumerate(self.by_id.values(), start=1):
            positions.setdefault(text, position)
        return positions

    @functools.cached_property
    def checksum(self) -> str:
        """The CRC-32 of the texts, by which a scorer can tell whether predictions were made from these sentences."""
        joined = "\n".join(self.by_id.values())
        return f"{zlib.crc32(joined.encode()):08x}"

    @classmethod
    def numbered(cls, texts: Iterable[str]) -> "Facts":
        """Give the texts the ids ``sent1``, ``sent2`` and so on."""
        require(not isinstance(texts, str), "Give a list of sentences, not one text.")
        return cls({f"sent{number}": text for number, text in enumerate(texts, start=1)})


class Reference(NamedTuple):
    """A gold proof as the official scorer takes it.

    Attributes:
        hypothesis: The sentence that it proves.
        proof: Its steps in the official notation, such as ``sent1 & sent2 -> int1: text; int1 & sent3 -> hypothesis``.
        sentences: Each leaf's text by its id.
        intermediates: Each conclusion's text by its id, the hypothesis among them.
        by_text: Whether leaves are compared by text instead of by id, because predictions use other sentences.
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
        id: The name under which its prediction is reported.
        hypothesis: The sentence to prove.
        facts: The sentences that the proof may start from.
        steps: The gold proof, if there is one. Its last step concludes the hypothesis.
        reference: The same proof in the form that the official scorer takes.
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
        problem: What was to be proved.
        steps: The tree's steps, with their scores.
        confidence: The score that the search chose it by, from 0 to 1.
        cut_off: Whether the search found no end, so that the last step just joins the sentences that were left.
        weak: Whether a step scored below the search's ``weak_below``.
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
    """Return the premises that no earlier step concluded, in the order of their first use."""
    leaves: dict[str, None] = {}
    concluded = set()
    for step in steps:
        leaves.update((premise, None) for premise in step.premises if premise not in concluded)
        concluded.add(step.conclusion)
    return tuple(leaves)


def needed_steps(steps: Sequence[Step | ScoredStep]) -> list[int]:
    """Return the positions of the last step and of all the steps that it rests on, in ascending order."""
    wanted = {steps[-1].conclusion}
    positions = []
    for position in reversed(range(len(steps))):
        if steps[position].conclusion in wanted:
            wanted.remove(steps[position].conclusion)
            wanted.update(steps[position].premises)
            positions.append(position)
    return positions[::-1]


def subtrees(steps: Sequence[Step]) -> list[tuple[Step, ...]]:
    """Return, for each step, the steps that prove its conclusion. The last entry is the whole tree."""
    return [tuple(steps[n] for n in needed_steps(steps[: last + 1])) for last in range(len(steps))]

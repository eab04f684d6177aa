"""What each model learns from gold trees. The examples are drawn anew for each epoch."""

import heapq
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, NamedTuple

from nsai.errors import require
from nsai.proofs.models.set_losses import Choice
from nsai.proofs.models.set_scorer import Question
from nsai.proofs.models.words import stems_of
from nsai.proofs.trees import Facts, Problem, Sentences, Step, leaves_of, subtrees

_MOST_EXPANDED = 4
_MOST_LEAVES = 8
_SIMILAR = 3
_STRANGERS, _SPARE_FACTS = 50, 25


class StepExample(NamedTuple):
    """A state of a proof, the premises of each step that could come next, and the one that does."""

    choice: Choice
    step: Step


class Pair(NamedTuple):
    first: str
    second: str
    label: float


def verifier_input(premises: Sequence[str], conclusion: str) -> tuple[str, str]:
    return " ".join(f"{premise.rstrip('. ')}." for premise in premises), conclusion


class ExampleGenerator(ABC):
    """A kind of training example.

    Attributes:
        role: The model that learns from it.
    """

    role: ClassVar[str]

    @abstractmethod
    def draw(self, problems: Sequence[Problem], rng: Random) -> Iterator[Any]: ...

    def for_evaluation(self, problems: Sequence[Problem]) -> Sequence[Any]:
        return problems


@dataclass(frozen=True)
class EntailerExamples(ExampleGenerator):
    """Each step of a tree, in a random valid order, with the sentences shuffled.

    Args:
        subgoals: Whether each inner node is also a goal, with its subtree as the proof.
        distractors: Whether the sentences that a proof does not need are shown.
        keep_used: Whether premises stay in view after their last use, as in the source.
        expand: The chance that a step has a premise replaced by that premise's own, as in the source.
    """

    role = "entailer"
    subgoals: bool = True
    distractors: bool = False
    keep_used: bool = False
    expand: float = 0.0

    def __post_init__(self) -> None:
        require(0 <= self.expand <= 1, f"expand is a chance, from 0 to 1, not {self.expand}.")

    def draw(self, problems: Sequence[Problem], rng: Random) -> Iterator[StepExample]:
        for problem in problems:
            for tree in subtrees(problem.steps)[0 if self.subgoals else -1 :]:
                spare = _spare_facts(problem.facts, tree, rng) if self.distractors else []
                yield from self._lessons(tree, spare, tree[-1].conclusion != problem.hypothesis, rng)

    def _lessons(self, tree: Sequence[Step], spare: Sequence[str], subgoal: bool, rng: Random) -> Iterator[StepExample]:
        leaves, pending = leaves_of(tree), list(tree)
        known = list(leaves)
        while pending:
            ready = [step for step in pending[:-1] if all(premise in known for premise in step.premises)] or pending[:1]
            step = taught = rng.choice(ready)
            parents = [parent for parent in pending if step.conclusion in parent.premises and parent is not step]
            if parents and rng.random() < self.expand:
                merged = _with_children(parents[0], step)
                taught = merged if all(premise in known for premise in merged.premises) else step
            needed = {premise for later in pending for premise in later.premises}
            shown = [text for text in dict.fromkeys(known) if self.keep_used or text in needed]
            derived = [text for text in shown if text not in leaves]
            facts = [text for text in [*shown, *spare] if text not in derived]
            rng.shuffle(facts)
            question = Question(tree[-1].conclusion, (*facts, *derived), frozenset(derived), subgoal)
            answers = tuple(tuple(sorted(one.premises)) for one in (ready if taught is step else [taught]))
            yield StepExample(Choice(question, answers), taught)
            pending.remove(step)
            known.append(step.conclusion)


@dataclass(frozen=True)
class RetrieverExamples(ExampleGenerator):
    """The leaves of each tree and subtree, to be found among its problem's facts.

    Args:
        subgoals: Whether each inner node is also a goal.
    """

    role = "retriever"
    subgoals: bool = True

    def draw(self, problems: Sequence[Problem], rng: Random) -> Iterator[Choice]:
        require(
            any(len(problem.facts.texts) > len(leaves_of(problem.steps)) for problem in problems),
            "A retriever learns from the sentences that a proof leaves unused, and these trees have none. "
            "List some, or give --data.facts, or skip it and add --model.retriever null to the prover's `fit`.",
        )
        for problem in problems:
            for tree in subtrees(problem.steps)[0 if self.subgoals else -1 :]:
                goal, leaves = tree[-1].conclusion, leaves_of(tree)
                # The largest trees cost the most, and their subtrees teach the same.
                if len(leaves) <= _MOST_LEAVES or not self.subgoals:
                    question = Question(goal, problem.facts.texts, subgoal=goal != problem.hypothesis)
                    yield Choice(question, (tuple(sorted(leaves)),))


class PairExamples(ExampleGenerator):
    """Pairs of texts, each with a label from 0 to 1."""

    def for_evaluation(self, problems: Sequence[Problem]) -> Sequence[Pair]:
        return list(self.draw(problems, Random(0)))


@dataclass(frozen=True)
class VerifierExamples(PairExamples):
    """Gold steps, as they are or expanded to at most four premises, each beside broken copies of it.

    A copy has a premise swapped for a similar sentence, or one dropped, or a premise as its conclusion.

    Args:
        negatives: The broken copies of each step.
    """

    role = "verifier"
    negatives: int = 1

    def __post_init__(self) -> None:
        require(self.negatives > 0, f"A verifier needs at least 1 negative a step, not {self.negatives}.")

    def draw(self, problems: Sequence[Problem], rng: Random) -> Iterator[Pair]:
        strangers = [leaf for problem in problems for leaf in leaves_of(problem.steps)]
        for problem in problems:
            nearby = [
                *_spare_facts(problem.facts, problem.steps, rng),
                *leaves_of(problem.steps),
                *(s.conclusion for s in problem.steps),
            ]
            for tree in subtrees(problem.steps):
                step = _expanded(tree, rng)
                yield _judged(step, 1.0, rng)
                own = {*leaves_of(tree), *(below.conclusion for below in tree)}
                others = [text for text in [*nearby, *rng.choices(strangers, k=_STRANGERS)] if text not in own]
                for _ in range(self.negatives):
                    yield _judged(_broken(step, others, rng), 0.0, rng)


@dataclass(frozen=True)
class NavigatorExamples(PairExamples):
    """A node and one of its ancestors, labelled 1 / (the difference of their depths).

    Args:
        negatives: For each such pair, the chance of another with label 0, whose node is not under the ancestor.
    """

    role = "navigator"
    negatives: float = 0.5

    def __post_init__(self) -> None:
        require(0 <= self.negatives <= 1, f"negatives is a chance, from 0 to 1, not {self.negatives}.")

    def draw(self, problems: Sequence[Problem], rng: Random) -> Iterator[Pair]:
        strangers = [step.conclusion for problem in problems for step in problem.steps]
        for problem in problems:
            spare = _spare_facts(problem.facts, problem.steps, rng)
            ancestors: dict[str, list[Pair]] = {}
            below: dict[str, dict[str, int]] = {}
            for step in problem.steps:
                deeper = [(node, depth + 1) for child in step.premises for node, depth in below.get(child, {}).items()]
                # In a graph, the shortest way counts.
                depths = dict(sorted([*deeper, *((child, 1) for child in step.premises)], key=lambda pair: -pair[1]))
                below[step.conclusion] = depths
                for node, depth in depths.items():
                    ancestors.setdefault(node, []).append(Pair(node, step.conclusion, 1 / depth))
            for pairs in ancestors.values():
                yield (pair := rng.choice(pairs))
                outsider = rng.choice(spare if spare and rng.random() < 0.5 else strangers)
                if rng.random() < self.negatives and outsider not in {pair.second, *below[pair.second]}:
                    yield Pair(outsider, pair.second, 0.0)


def _spare_facts(facts: Facts, tree: Sequence[Step], rng: Random) -> list[str]:
    """Some of those that the tree does not use."""
    leaves = leaves_of(tree)
    return [text for text in rng.sample(facts.texts, min(len(facts.texts), _SPARE_FACTS)) if text not in leaves]


def _with_children(step: Step, child: Step) -> Step:
    premises = itertools.chain(*(child.premises if text == child.conclusion else [text] for text in step.premises))
    return Step(tuple(dict.fromkeys(premises)), step.conclusion)


def _expanded(tree: Sequence[Step], rng: Random) -> Step:
    step = tree[-1]
    for child in reversed(tree[:-1]):
        wider = _with_children(step, child)
        if len(wider.premises) <= _MOST_EXPANDED and rng.random() < 0.3:
            step = wider
    return step


def _broken(step: Step, others: Sequence[str], rng: Random) -> Step:
    victim = rng.choice(step.premises)
    kept: Sentences = tuple(text for text in step.premises if text != victim)
    way = rng.random()
    if way < 0.7 and others:
        stems = set(stems_of(victim))

        def likeness(text: str) -> float:
            return len(stems & (theirs := set(stems_of(text)))) / (len(stems | theirs) or 1)

        return Step((*kept, rng.choice(heapq.nlargest(_SIMILAR, others, key=likeness))), step.conclusion)
    return Step(kept, step.conclusion) if way < 0.9 and kept else Step(step.premises, victim)


def _judged(step: Step, label: float, rng: Random) -> Pair:
    return Pair(*verifier_input(rng.sample(step.premises, len(step.premises)), step.conclusion), label)

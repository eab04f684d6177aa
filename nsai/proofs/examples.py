"""The training examples of each model, which are drawn from gold trees anew for each epoch."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, NamedTuple

from nsai.errors import require
from nsai.proofs.models.set_losses import Choice
from nsai.proofs.models.set_scorer import Question
from nsai.proofs.models.words import stems_of
from nsai.proofs.trees import Facts, Problem, Step, leaves_of, subtrees

_SAMPLED_DISTRACTORS = 25
_MAX_RETRIEVER_LEAVES = 8

# For the Verifier.
_MAX_EXPANDED_PREMISES = 4
_EXPAND_PROBABILITY = 0.3
_SAMPLED_LEAVES = 50  # from all problems, as further replacements for a premise
_MOST_SIMILAR = 3  # a premise's replacement is one of this many sentences
_SWAP_BELOW, _DROP_BELOW = 0.7, 0.9  # a uniform draw picks the kind of negative: 70% swap, 20% drop, 10% copy


class StepExample(NamedTuple):
    """A training example for the Entailer.

    Attributes:
        choice: The state of a proof, with the premises of every step that could come next.
        step: The step to write.
    """

    choice: Choice
    step: Step


class Pair(NamedTuple):
    """A training example for the Verifier or the Navigator: two texts, and their target score from 0 to 1."""

    first: str
    second: str
    label: float


def verifier_input(premises: Sequence[str], conclusion: str) -> tuple[str, str]:
    """Return the two texts that the Verifier reads: the premises, each with a full stop, and the conclusion."""
    return " ".join(f"{premise.rstrip('. ')}." for premise in premises), conclusion


class ExampleGenerator(ABC):
    """The base class of what turns gold trees into one model's training examples.

    Attributes:
        role: The model that learns from the examples.
    """

    role: ClassVar[str]

    @abstractmethod
    def draw(self, problems: Sequence[Problem], rng: Random) -> Iterator[Any]:
        """Yield one epoch's examples from problems that have gold steps. All randomness comes from ``rng``."""

    def for_evaluation(self, problems: Sequence[Problem]) -> Sequence[Any]:
        """Return what the model is validated and tested on. By default that is the problems themselves."""
        return problems


@dataclass(frozen=True)
class EntailerExamples(ExampleGenerator):
    """Walks through each tree in a random valid order, and makes an example of each step, with the facts shuffled.

    Args:
        subgoals: Whether each inner node is also a goal, with its subtree as the proof.
        distractors: Whether sentences that a proof does not need are shown too.
        keep_used: Whether premises stay in the pool after their last use, as in the paper.
        expand: The probability that a step has a premise replaced by that premise's own premises, as in the paper.
    """

    role = "entailer"
    subgoals: bool = True
    distractors: bool = False
    keep_used: bool = False
    expand: float = 0.0

    def __post_init__(self) -> None:
        require(0 <= self.expand <= 1, f"expand is a chance, from 0 to 1, not {self.expand}.")

    def draw(self, problems: Sequence[Problem], rng: Random) -> Iterator[StepExample]:
        """Yield an example for each step of each tree, and of each subtree if those are goals."""
        for problem in problems:
            for tree in _goal_trees(problem, self.subgoals):
                distractors = _sample_distractors(problem.facts, tree, rng) if self.distractors else []
                is_subgoal = tree[-1].conclusion != problem.hypothesis
                yield from self._walk(tree, distractors, is_subgoal, rng)

    def _walk(
        self, tree: Sequence[Step], distractors: Sequence[str], is_subgoal: bool, rng: Random
    ) -> Iterator[StepExample]:
        leaves = leaves_of(tree)
        known = list(leaves)
        pending = list(tree)
        while pending:
            # The step that concludes the goal is always taken last.
            ready = [step for step in pending[:-1] if _is_ready(step, known)] or pending[:1]
            step = rng.choice(ready)
            expanded = self._expanded_parent(step, pending, known, rng)

            still_needed = {premise for later in pending for premise in later.premises}
            shown = [text for text in dict.fromkeys(known) if self.keep_used or text in still_needed]
            derived = [text for text in shown if text not in leaves]
            facts = [text for text in [*shown, *distractors] if text not in derived]
            rng.shuffle(facts)
            question = Question(tree[-1].conclusion, (*facts, *derived), frozenset(derived), is_subgoal)

            correct_steps = [expanded] if expanded else ready
            answers = tuple(tuple(sorted(correct.premises)) for correct in correct_steps)
            yield StepExample(Choice(question, answers), expanded or step)
            pending.remove(step)
            known.append(step.conclusion)

    def _expanded_parent(self, step: Step, pending: Sequence[Step], known: Sequence[str], rng: Random) -> Step | None:
        """With the probability ``expand``, merge the step into the one that uses it, if the result can be taken now."""
        parents = [parent for parent in pending if step.conclusion in parent.premises and parent is not step]
        if parents and rng.random() < self.expand:
            merged = _merge(parents[0], step)
            if _is_ready(merged, known):
                return merged
        return None


@dataclass(frozen=True)
class RetrieverExamples(ExampleGenerator):
    """Asks for the leaves of each tree, which are to be found among its problem's facts.

    Args:
        subgoals: Whether each inner node is also a goal, with its subtree's leaves as the answer.
    """

    role = "retriever"
    subgoals: bool = True

    def draw(self, problems: Sequence[Problem], rng: Random) -> Iterator[Choice]:
        """Yield a choice for each tree, and for each subtree if those are goals. Nothing is random."""
        require(
            any(len(problem.facts.texts) > len(leaves_of(problem.steps)) for problem in problems),
            "A retriever learns from the sentences that a proof leaves unused, and these trees have none. "
            "List some, or give --data.facts, or skip it and add --model.retriever null to the prover's `fit`.",
        )
        for problem in problems:
            for tree in _goal_trees(problem, self.subgoals):
                goal = tree[-1].conclusion
                leaves = leaves_of(tree)
                if self.subgoals and len(leaves) > _MAX_RETRIEVER_LEAVES:
                    continue  # the largest trees cost the most, and their subtrees teach the same
                question = Question(goal, problem.facts.texts, subgoal=goal != problem.hypothesis)
                yield Choice(question, (tuple(sorted(leaves)),))


class PairExamples(ExampleGenerator):
    """The base class of the generators whose examples are a `Pair` each."""

    def for_evaluation(self, problems: Sequence[Problem]) -> Sequence[Pair]:
        """Draw pairs with a fixed seed, so that every evaluation scores the same ones."""
        return list(self.draw(problems, Random(0)))


@dataclass(frozen=True)
class VerifierExamples(PairExamples):
    """Labels gold steps 1, and corrupted copies of them 0.

    A gold step may first be merged with the steps below it, up to four premises. A corrupted copy has a premise
    swapped for a similar sentence, or a premise dropped, or a premise as its conclusion.

    Args:
        negatives: The number of corrupted copies of each step.
    """

    role = "verifier"
    negatives: int = 1

    def __post_init__(self) -> None:
        require(self.negatives > 0, f"A verifier needs at least 1 negative per step, not {self.negatives}.")

    def draw(self, problems: Sequence[Problem], rng: Random) -> Iterator[Pair]:
        """Yield a (premises, conclusion) pair for each gold step, followed by its negatives."""
        all_leaves = [leaf for problem in problems for leaf in leaves_of(problem.steps)]
        for problem in problems:
            same_problem = [*_sample_distractors(problem.facts, problem.steps, rng), *_nodes(problem.steps)]
            for tree in subtrees(problem.steps):
                step = _randomly_expanded(tree, rng)
                yield _verifier_pair(step, 1.0, rng)
                # A sentence of the step's own subtree could leave it valid.
                in_subtree = set(_nodes(tree))
                candidates = [*same_problem, *rng.choices(all_leaves, k=_SAMPLED_LEAVES)]
                replacements = [text for text in candidates if text not in in_subtree]
                for _ in range(self.negatives):
                    yield _verifier_pair(_corrupted(step, replacements, rng), 0.0, rng)


@dataclass(frozen=True)
class NavigatorExamples(PairExamples):
    """Pairs each node with one of its ancestors, and labels the pair 1 / (the number of steps between them).

    Args:
        negatives: For each such pair, the probability of another with label 0, whose node is not under the ancestor.
    """

    role = "navigator"
    negatives: float = 0.5

    def __post_init__(self) -> None:
        require(0 <= self.negatives <= 1, f"negatives is a chance, from 0 to 1, not {self.negatives}.")

    def draw(self, problems: Sequence[Problem], rng: Random) -> Iterator[Pair]:
        """Yield a (node, ancestor) pair for each node but the root, some of them followed by a negative."""
        all_conclusions = [step.conclusion for problem in problems for step in problem.steps]
        for problem in problems:
            distractors = _sample_distractors(problem.facts, problem.steps, rng)
            descendants: dict[str, dict[str, int]] = {}
            pairs_by_node: dict[str, list[Pair]] = {}
            for step in problem.steps:
                descendants[step.conclusion] = _distances_below(step, descendants)
                for node, distance in descendants[step.conclusion].items():
                    pairs_by_node.setdefault(node, []).append(Pair(node, step.conclusion, 1 / distance))

            for pairs in pairs_by_node.values():
                pair = rng.choice(pairs)
                yield pair
                ancestor = pair.second
                other = rng.choice(distractors if distractors and rng.random() < 0.5 else all_conclusions)
                is_unrelated = other != ancestor and other not in descendants[ancestor]
                if rng.random() < self.negatives and is_unrelated:
                    yield Pair(other, ancestor, 0.0)


def _goal_trees(problem: Problem, subgoals: bool) -> list[tuple[Step, ...]]:
    """List the proof of every conclusion, or only that of the hypothesis."""
    trees = subtrees(problem.steps)
    return trees if subgoals else trees[-1:]


def _nodes(tree: Sequence[Step]) -> list[str]:
    return [*leaves_of(tree), *(step.conclusion for step in tree)]


def _is_ready(step: Step, known: Sequence[str]) -> bool:
    return all(premise in known for premise in step.premises)


def _sample_distractors(facts: Facts, tree: Sequence[Step], rng: Random) -> list[str]:
    """Sample some of the facts that the tree does not use."""
    leaves = leaves_of(tree)
    sample = rng.sample(facts.texts, min(len(facts.texts), _SAMPLED_DISTRACTORS))
    return [text for text in sample if text not in leaves]


def _distances_below(step: Step, descendants: dict[str, dict[str, int]]) -> dict[str, int]:
    """Map each node under the step's conclusion to its distance, given the same for the earlier conclusions."""
    paths = [(node, distance + 1) for child in step.premises for node, distance in descendants.get(child, {}).items()]
    paths += [(child, 1) for child in step.premises]
    # A node that is used twice has several paths. The shortest comes last, so the dict keeps that one.
    return dict(sorted(paths, key=lambda path: -path[1]))


def _merge(step: Step, child: Step) -> Step:
    """Replace the premise that ``child`` concludes, if there is one, by the child's own premises."""
    premises: list[str] = []
    for text in step.premises:
        premises += child.premises if text == child.conclusion else [text]
    return Step(tuple(dict.fromkeys(premises)), step.conclusion)


def _randomly_expanded(tree: Sequence[Step], rng: Random) -> Step:
    """Merge a random selection of the tree's other steps into its last one."""
    step = tree[-1]
    for child in reversed(tree[:-1]):
        merged = _merge(step, child)
        if len(merged.premises) <= _MAX_EXPANDED_PREMISES and rng.random() < _EXPAND_PROBABILITY:
            step = merged
    return step


def _corrupted(step: Step, replacements: Sequence[str], rng: Random) -> Step:
    """Swap one premise for a similar sentence, drop it, or copy it as the conclusion."""
    premise = rng.choice(step.premises)
    others = tuple(text for text in step.premises if text != premise)
    draw = rng.random()
    if draw < _SWAP_BELOW and replacements:
        return Step((*others, rng.choice(_most_similar(premise, replacements))), step.conclusion)
    if draw < _DROP_BELOW and others:
        return Step(others, step.conclusion)
    return Step(step.premises, premise)


def _most_similar(text: str, candidates: Sequence[str]) -> list[str]:
    """Pick the candidates whose stems have the highest Jaccard similarity with the text's."""
    stems = set(stems_of(text))

    def similarity(candidate: str) -> float:
        candidate_stems = set(stems_of(candidate))
        return len(stems & candidate_stems) / max(len(stems | candidate_stems), 1)

    return heapq.nlargest(_MOST_SIMILAR, candidates, key=similarity)


def _verifier_pair(step: Step, label: float, rng: Random) -> Pair:
    shuffled = rng.sample(step.premises, len(step.premises))
    return Pair(*verifier_input(shuffled, step.conclusion), label)

"""EntailmentBank's notation for proofs, and its official score (Dalvi et al., 2021), quirks included.

A proof is written as ``sent1 & sent2 -> int1: a conclusion; int1 & sent3 -> hypothesis;``. To score a prediction,
each of its conclusions is aligned with the gold conclusion that has the most similar set of leaves under it. Then
three things are compared with the gold tree: the leaves, the steps, and the texts of the aligned conclusions.

The official scorer reads any text as far as it can, and parses a prediction twice, by slightly different rules.
Published figures depend on all of that, so this module does the same.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from nsai.proofs.trees import Facts, Problem, Reference, ScoredStep, Step

PREFIX = "$proof$ = "
HYPOTHESIS = "hypothesis"
SCORES = (
    *(f"{part}_{score}" for part in ("leaves", "steps", "intermediates") for score in ("f1", "all_correct")),
    "overall_all_correct",
)
_NO_MATCH = "NO_MATCH"  # the alignment of a conclusion that shares no leaf with any gold one
_UNKNOWN = "NULL"  # the text of an id that stands for nothing
_MAX_BASELINE_SENTENCES = 100
_SEPARATORS_TO_COMMAS = str.maketrans(";:", ",,")

Judge = Callable[[Sequence[tuple[str, str]]], list[bool]]
"""A judge returns whether each (gold, predicted) pair of conclusions says the same."""


class PredictedProof(NamedTuple):
    """A proof in the official notation, with the text of each leaf by its id."""

    proof: str
    sentences: Mapping[str, str]


class Agreement(NamedTuple):
    """The precision and the recall of one part of a predicted tree."""

    precision: float
    recall: float

    @property
    def f1(self) -> float:
        """The harmonic mean of the two, which is 0 if both are."""
        return 2 * self.precision * self.recall / ((self.precision + self.recall) or 1)


class TreeScore(NamedTuple):
    """How well one predicted tree agrees with its gold tree. The alignment maps predicted ids to gold ids."""

    leaves: Agreement
    steps: Agreement
    intermediates: Agreement
    alignment: dict[str, str]

    def values(self) -> list[float]:
        """List the scores in the order of `SCORES`. A part is all correct if its F1 is 1."""
        f1s = (self.leaves.f1, self.steps.f1, self.intermediates.f1)
        values = []
        for f1 in f1s:
            values += [f1, float(f1 == 1)]
        return [*values, float(f1s == (1, 1, 1))]


def named_steps(steps: Sequence[Step | ScoredStep], id_of: Mapping[str, str]) -> Iterator[tuple[list[str], str]]:
    """Yield the ids of each step's premises and the id of its conclusion, given the leaves' ids.

    A conclusion is named ``intN``, and the last one ``hypothesis``. Primes are added if a leaf has that id.
    """
    derived: dict[str, str] = {}
    taken = {id_of[text] for step in steps for text in step.premises if text in id_of}
    for number, step in enumerate(steps, start=1):
        premises = [derived.get(text) or id_of[text] for text in step.premises]
        name = HYPOTHESIS if number == len(steps) else f"int{number}"
        while name in taken:
            name += "'"
        derived[step.conclusion] = name
        yield premises, name


def as_prediction(steps: Sequence[Step | ScoredStep], facts: Facts) -> PredictedProof:
    """Write steps in the official notation.

    The scorer recognizes a leaf by the ``sent`` in its id, so the leaves are renamed. A ``;`` or ``:`` in a conclusion
    would be read as a separator, and becomes a comma.
    """
    leaves = {text: facts.official_id(text) for step in steps for text in step.premises if text in facts.id_of}
    pieces = []
    for step, (premises, name) in zip(steps, named_steps(steps, leaves), strict=True):
        text = "" if name == HYPOTHESIS else f": {step.conclusion.translate(_SEPARATORS_TO_COMMAS)}"
        pieces.append(f"{' & '.join(premises)} -> {name}{text}")
    return PredictedProof("; ".join(pieces) + ";", {name: text for text, name in leaves.items()})


def one_step(problem: Problem) -> PredictedProof:
    """Build the baseline proof, with one step from all the sentences, or the first hundred, to the hypothesis."""
    texts = itertools.islice(problem.facts.by_id.values(), _MAX_BASELINE_SENTENCES)
    sentences = {f"sent{number}": text for number, text in enumerate(texts, start=1)}
    return PredictedProof(f"{' & '.join(sentences)} -> {HYPOTHESIS};", sentences)


def as_reference(steps: Sequence[Step], facts: Facts) -> Reference:
    """Build the reference for a gold tree that did not come in the official notation."""
    proof, sentences = as_prediction(steps, facts)
    return Reference(steps[-1].conclusion, proof, sentences, {})


def score_trees(
    predictions: Sequence[PredictedProof], references: Sequence[Reference], judge: Judge
) -> list[TreeScore]:
    """Score each prediction against its reference. The judge is called once, with all the distinct pairs."""
    comparisons = [_Comparison(*pair) for pair in zip(predictions, references, strict=True)]
    pairs = list(dict.fromkeys(pair for comparison in comparisons for pair in comparison.pairs_to_judge()))
    accepted = {pair for pair, passed in zip(pairs, judge(pairs), strict=True) if passed}
    return [comparison.score(accepted) for comparison in comparisons]


class _ParsedTree:
    """A proof as the official scorer's first parser reads it. That parser skips whatever is not a step.

    A node is *labelled* by its text if the reference says ``by_text``, and otherwise by its id.

    Attributes:
        conclusions: Each step's conclusion, as its id and the labels of the leaves under it.
        step_keys: Each step as a string of labels, which does not depend on the order of the premises.
        conclusion_texts: Each conclusion's text by its id.
        texts: The text of each sentence and each conclusion, by its id.
        leaves: The labels of all the leaves.
    """

    def __init__(self, proof: str, sentences: Mapping[str, str], reference: Reference) -> None:
        self.conclusions: list[tuple[str, frozenset[str]]] = []
        self.step_keys: list[str] = []
        self.conclusion_texts: dict[str, str] = {}
        self.texts = dict(sentences)
        self.leaves: set[str] = set()
        self._leaves_under: dict[str, frozenset[str]] = {}
        for step in proof.split(";"):
            self._parse_step(step, reference)

    def _parse_step(self, step: str, reference: Reference) -> None:
        head, *after_colons = step.strip().split(":")
        sides = head.split(" -> ")
        if len(sides) != 2:
            return
        left, right = sides
        premises = [premise.strip() for premise in left.split("&" if "&" in left else ",")]
        name = right.strip() if reference.by_text else right
        if name == HYPOTHESIS:
            text = reference.hypothesis
        elif len(after_colons) == 1:
            text = after_colons[0].strip()
        else:
            text = ""

        if reference.by_text:
            labels = [self.texts.get(premise, _UNKNOWN) for premise in premises]
            self.step_keys.append(_step_key(labels, text))
        else:
            labels = premises
            self.step_keys.append(_step_key(labels, name))
            text = _cleaned(text)

        leaves: set[str] = set()
        for premise, label in zip(premises, labels, strict=True):
            if "sent" in premise:
                leaves.add(label)
            else:
                leaves.update(self._leaves_under.get(premise, ()))
        self._leaves_under[name] = frozenset(leaves)
        self.conclusions.append((name, self._leaves_under[name]))
        self.leaves |= leaves
        self.conclusion_texts[name] = text
        self.texts[name] = text


class _Comparison:
    """A prediction that is aligned with its reference, and can be scored once its conclusions are judged."""

    def __init__(self, prediction: PredictedProof, reference: Reference) -> None:
        self._proof = prediction.proof.strip().removeprefix(PREFIX.strip()).strip().removesuffix(";")
        self._reference = reference
        self._gold = _ParsedTree(reference.proof, reference.sentences, reference)
        self._predicted = _ParsedTree(self._proof, prediction.sentences, reference)
        self._alignment: dict[str, str] = {}
        self._gold_text_of: dict[str, str] = {}  # by the text of the predicted conclusion
        for name, leaves in self._predicted.conclusions:
            gold_name = self._closest_gold_conclusion(leaves)
            self._alignment[name] = gold_name
            self._gold_text_of[self._predicted.conclusion_texts[name]] = self._gold.conclusion_texts.get(gold_name, "")

    def pairs_to_judge(self) -> list[tuple[str, str]]:
        """List the (gold, predicted) texts of the aligned conclusions."""
        return [(gold, text) for text, gold in self._gold_text_of.items() if gold]

    def score(self, accepted_pairs: Collection[tuple[str, str]]) -> TreeScore:
        """Score the prediction, given the pairs that the judge accepted."""
        accepted = [gold for gold, text in self.pairs_to_judge() if (gold, text) in accepted_pairs]
        intermediates = Agreement(
            precision=len(accepted) / max(len(self._predicted.conclusion_texts), 1),
            recall=len(set(accepted)) / max(len(self._gold.conclusion_texts), 1),
        )
        leaves = _agreement(self._predicted.leaves, self._gold.leaves)
        steps = _agreement(self._aligned_step_keys(), self._gold.step_keys)
        return TreeScore(leaves, steps, intermediates, self._alignment)

    def _closest_gold_conclusion(self, leaves: frozenset[str]) -> str:
        """Return the id of the first gold conclusion whose leaves have the highest Jaccard similarity with these."""
        gold = self._gold.conclusions
        similarities = [len(leaves & gold_leaves) / max(len(leaves | gold_leaves), 1) for _, gold_leaves in gold]
        best = max(similarities, default=0)
        return gold[similarities.index(best)][0] if best > 0 else _NO_MATCH

    def _aligned_step_keys(self) -> list[str]:
        """Rewrite the predicted steps in the gold tree's labels.

        This is the official scorer's second parser, which insists on the spaces around the separators.
        """
        reference = self._reference
        texts = {**self._predicted.texts, HYPOTHESIS: reference.hypothesis, **reference.intermediates}
        texts[_NO_MATCH] = _UNKNOWN
        keys = []
        for step in self._proof.split("; "):
            sides = step.strip().split(":")[0].split(" -> ")
            if len(sides) != 2:
                continue
            left, right = sides
            premises = left.split(" & " if " & " in left else ", ")
            if reference.by_text:
                premises = [premise.strip() for premise in premises]
            labels = [self._alignment.get(name, name) for name in [*premises, right]]
            if reference.by_text:
                labels = [texts.get(name.strip(), _UNKNOWN) for name in labels]
            keys.append(_step_key(labels[:-1], labels[-1]))
        return keys


def _cleaned(text: str) -> str:
    for old, new in [("  ", " "), (".", ""), ("\n", ""), ("( ", ""), (" )", "")]:
        text = text.replace(old, new)
    return text.lower().strip()


def _step_key(premises: Sequence[str], conclusion: str) -> str:
    return f"{' & '.join(sorted(premises))} -> {conclusion}"


def _agreement(predicted: Collection[str], gold: Collection[str]) -> Agreement:
    if not predicted and not gold:
        return Agreement(1.0, 1.0)
    if not predicted or not gold:
        return Agreement(0.0, 0.0)
    common = len(set(predicted) & set(gold))
    return Agreement(common / len(predicted), common / len(gold))

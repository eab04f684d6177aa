"""EntailmentBank's notation for proofs, and its official score (Dalvi et al., 2021), quirks included.

The scorer reads any text as far as it can, and reads a prediction twice, by slightly different rules.
Published figures depend on all of that, so none of it is tidied here.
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
_NO_MATCH, _UNKNOWN = "NO_MATCH", "NULL"
_RESERVED = str.maketrans(";:", ",,")

Judge = Callable[[Sequence[tuple[str, str]]], list[bool]]
"""Whether each (gold, predicted) pair of conclusions says the same."""


class PredictedProof(NamedTuple):
    proof: str
    sentences: Mapping[str, str]  # what its leaves' ids stand for


class Agreement(NamedTuple):
    precision: float
    recall: float

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / ((self.precision + self.recall) or 1)


class TreeScore(NamedTuple):
    leaves: Agreement
    steps: Agreement
    intermediates: Agreement
    alignment: dict[str, str]  # from predicted ids to gold ids

    def values(self) -> list[float]:
        """In the order of `SCORES`."""
        f1s = self.leaves.f1, self.steps.f1, self.intermediates.f1
        return [*(value for f1 in f1s for value in (f1, float(f1 == 1))), float(f1s == (1, 1, 1))]


def named_steps(steps: Sequence[Step | ScoredStep], id_of: Mapping[str, str]) -> Iterator[tuple[list[str], str]]:
    """The ids of each step's premises and of its conclusion, which differs from the leaves' ids."""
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
    """In the official notation, which knows a leaf by the ``sent`` in its id and cannot hold ``;`` or ``:``."""
    leaves = {text: facts.official_id(text) for step in steps for text in step.premises if text in facts.id_of}
    pieces = []
    for step, (premises, name) in zip(steps, named_steps(steps, leaves), strict=True):
        text = "" if name == HYPOTHESIS else f": {step.conclusion.translate(_RESERVED)}"
        pieces.append(f"{' & '.join(premises)} -> {name}{text}")
    return PredictedProof("; ".join(pieces) + ";", {name: text for text, name in leaves.items()})


def one_step(problem: Problem) -> PredictedProof:
    """The proof to beat: from all sentences straight to the hypothesis. A corpus gives only its first hundred."""
    sentences = {f"sent{n}": text for n, text in enumerate(itertools.islice(problem.facts.by_id.values(), 100), 1)}
    return PredictedProof(f"{' & '.join(sentences)} -> {HYPOTHESIS};", sentences)


def as_reference(steps: Sequence[Step], facts: Facts) -> Reference:
    """For a gold tree that did not come in the official notation."""
    proof, sentences = as_prediction(steps, facts)
    return Reference(steps[-1].conclusion, proof, sentences, {})


def score_trees(
    predictions: Sequence[PredictedProof], references: Sequence[Reference], judge: Judge
) -> list[TreeScore]:
    comparisons = [_Comparison(*pair) for pair in zip(predictions, references, strict=True)]
    pairs = list({(gold, text): None for one in comparisons for text, gold in one.gold_text.items() if gold})
    accepted = {pair for pair, passed in zip(pairs, judge(pairs), strict=True) if passed}
    return [comparison.score(accepted) for comparison in comparisons]


class _Tree:
    """A proof as the scorer first reads it. By text, a leaf is its sentence, and else its id."""

    def __init__(self, proof: str, sentences: Mapping[str, str], reference: Reference) -> None:
        self.nodes: list[tuple[str, frozenset[str]]] = []
        self.keys: list[str] = []
        self.texts: dict[str, str] = {}
        self.table = dict(sentences)
        self.leaves: set[str] = set()
        leaves_under: dict[str, frozenset[str]] = {}
        by_text = reference.by_text
        for piece in proof.split(";"):
            head, *rest = piece.strip().split(":")
            if len(sides := head.split(" -> ")) != 2:
                continue
            name = sides[1].strip() if by_text else sides[1]
            premises = [premise.strip() for premise in sides[0].split("&" if "&" in sides[0] else ",")]
            spelled = [self.table.get(premise, _UNKNOWN) for premise in premises] if by_text else premises
            own = {leaf for premise, leaf in zip(premises, spelled, strict=True) if "sent" in premise}
            under = frozenset(own).union(*(leaves_under.get(one, ()) for one in premises if "sent" not in one))
            text = reference.hypothesis if name == HYPOTHESIS else rest[0].strip() if len(rest) == 1 else ""
            text = text if by_text else _cleaned(text)
            self.nodes.append((name, under))
            self.keys.append(_key(spelled, text if by_text else name))
            self.leaves |= own
            leaves_under[name], self.texts[name], self.table[name] = under, text, text


class _Comparison:
    def __init__(self, prediction: PredictedProof, reference: Reference) -> None:
        self._proof = prediction.proof.strip().removeprefix(PREFIX.strip()).strip().removesuffix(";")
        self._reference = reference
        self._gold = _Tree(reference.proof, reference.sentences, reference)
        self._tree = _Tree(self._proof, prediction.sentences, reference)
        self.alignment: dict[str, str] = {}
        self.gold_text: dict[str, str] = {}
        for name, leaves in self._tree.nodes:
            overlaps = [len(leaves & theirs) / (len(leaves | theirs) or 1) for _, theirs in self._gold.nodes]
            best = max(overlaps, default=0)
            self.alignment[name] = self._gold.nodes[overlaps.index(best)][0] if best else _NO_MATCH
            self.gold_text[self._tree.texts[name]] = self._gold.texts.get(self.alignment[name], "")

    def score(self, accepted_pairs: Collection[tuple[str, str]]) -> TreeScore:
        accepted = [gold for text, gold in self.gold_text.items() if (gold, text) in accepted_pairs]
        intermediates = Agreement(
            len(accepted) / max(len(self._tree.texts), 1), len(set(accepted)) / max(len(self._gold.texts), 1)
        )
        leaves, steps = _agreement(self._tree.leaves, self._gold.leaves), _agreement(self._keys(), self._gold.keys)
        return TreeScore(leaves, steps, intermediates, self.alignment)

    def _keys(self) -> list[str]:
        """The predicted steps in the gold tree's terms, from the second and stricter reading."""
        reference = self._reference
        table = {**self._tree.table, HYPOTHESIS: reference.hypothesis, **reference.intermediates, _NO_MATCH: _UNKNOWN}
        keys = []
        for piece in self._proof.split("; "):
            if len(sides := piece.strip().split(":")[0].split(" -> ")) != 2:
                continue
            names = sides[0].split(" & " if " & " in sides[0] else ", ")
            names = [name.strip() for name in names] if reference.by_text else names
            aligned = [self.alignment.get(name, name) for name in [*names, sides[1]]]
            *premises, conclusion = [table.get(n.strip(), _UNKNOWN) for n in aligned] if reference.by_text else aligned
            keys.append(_key(premises, conclusion))
        return keys


def _cleaned(text: str) -> str:
    for old, new in [("  ", " "), (".", ""), ("\n", ""), ("( ", ""), (" )", "")]:
        text = text.replace(old, new)
    return text.lower().strip()


def _key(premises: Sequence[str], conclusion: str) -> str:
    return f"{' & '.join(sorted(premises))} -> {conclusion}"


def _agreement(predicted: Collection[str], gold: Collection[str]) -> Agreement:
    if not predicted or not gold:
        return Agreement(*[float(not predicted and not gold)] * 2)
    common = len(set(predicted) & set(gold))
    return Agreement(common / len(predicted), common / len(gold))

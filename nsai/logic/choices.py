"""The choices of a grounded program: which atoms each picks among, and where its probabilities come from."""

import math
from typing import NamedTuple, TypeAlias

from nsai.logic.arithmetic import EvaluationError, evaluate
from nsai.logic.program import INPUT, Annotation
from nsai.logic.syntax import Place
from nsai.logic.terms import Bindings, Struct, Term, Variable, instance, split_list, substitute, written

_ROUNDING = 1e-12  # a remainder below this is an error of floating point
_EXCESS = 1e-6  # by how much written probabilities may add up to over 1, as 0.3333334 three times does


class Learned(NamedTuple):
    """A probability to learn, from ``t(_)``, ``t(0.3)`` or ``t(_, X)``.

    Instances of one head of one statement share their parameter if they have the same ``key``, which has the values
    of the further arguments. ``start`` is the value to start from, if the program gives one.
    """

    key: tuple[Term, ...]
    start: float | None


class Neural(NamedTuple):
    """A probability that a network gives for some inputs. Head number n of the choice takes the network's output n."""

    network: str
    inputs: tuple[Term, ...]


class Input(NamedTuple):
    """The probability of a fact from `Program.extended`, which comes with each example."""

    fact: Struct


Probability: TypeAlias = float | Learned | Neural | Input | None
"""Where the probability of an outcome comes from. ``None`` is whatever the other outcomes of the choice leave."""


class Choice(NamedTuple):
    """One instance of a probabilistic fact, rule or annotated disjunction.

    Attributes:
        heads: The atom that each outcome derives, if the statement's body holds.
        probabilities: One per outcome. There is a last outcome with no head, whose probability is ``None``, unless
            the heads are exhaustive: they are the values of a neural predicate, or their numbers add up to 1.
        annotation: The statement.
    """

    heads: tuple[Struct, ...]
    probabilities: tuple[Probability, ...]
    annotation: Annotation


def ground_choice(annotation: Annotation, bindings: Bindings) -> Choice:
    """Instantiate a statement's heads and labels, and check the probabilities that are numbers."""
    heads = tuple(instance(head, bindings) for head in annotation.heads)
    labels = [substitute(label, bindings) for label in annotation.labels]
    probabilities = [_probability(label, head, annotation.place) for label, head in zip(labels, heads, strict=True)]
    total = math.fsum(filter(None, map(written_value, probabilities)))
    if total > 1 + _EXCESS:
        raise annotation.place.error(f"the probabilities of a disjunction add up to {total:g}, which is over 1.")
    is_softmax = isinstance(labels[0], Struct) and labels[0].predicate == ("nn", 3)
    is_complete = total > 1 - _ROUNDING and all(isinstance(probability, float) for probability in probabilities)
    return Choice(heads, tuple(probabilities) if is_softmax or is_complete else (*probabilities, None), annotation)


def written_value(probability: Probability) -> float | None:
    """Return the number that the program gives for a probability, as a constant or as the start of learning."""
    if isinstance(probability, Learned):
        return probability.start
    return probability if isinstance(probability, float) else None


def _probability(label: Term, head: Struct, place: Place) -> Probability:
    match label:
        case Struct("nn", (Struct(network), inputs, *_)):
            return Neural(network, tuple(split_list(inputs)[0]))
        case Struct("t", (start, *key)):
            return Learned(tuple(key), None if isinstance(start, Variable) else _number(start, place))
    return Input(head) if label == INPUT else _number(label, place)


def _number(expression: Term, place: Place) -> float:
    try:
        value = evaluate(expression)
    except EvaluationError as error:
        raise place.error(f"{error}, so `{written(expression)}` is not a probability.") from None
    if not -_ROUNDING <= value <= 1 + _ROUNDING:
        raise place.error(f"the probability {written(expression)} is not between 0 and 1.")
    return float(min(max(value, 0), 1))

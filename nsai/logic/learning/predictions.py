"""The records of ``nsai predict`` for a program."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NotRequired, TypedDict

from nsai.logic.learning.decisions import Decision
from nsai.logic.learning.model import Group
from nsai.logic.learning.proofs import Proof, Step, likeliest_proofs
from nsai.logic.learning.solvers import Method, Sampled
from nsai.logic.learning.values import plain_result
from nsai.logic.terms import written
from nsai.prediction import Prediction

_ANSWERS_SHOWN = 5


class Explanation(TypedDict):
    """Why a program gives its answer."""

    answers: dict[str, float]  # the most probable instances of the query, with their probabilities under the program
    proof: list[Step] | None
    readings: dict[str, float]  # what each network reads in the world of that proof, and how probable it finds that


class ProgramPrediction(Prediction[Explanation | None]):
    """A prediction, which also says whether its probabilities are exact, and if not how they came about."""

    exact: bool
    method: NotRequired[Method]
    standard_error: NotRequired[float]


def predictions(group: Group, decisions: Sequence[Decision], explain: bool) -> Iterator[ProgramPrediction]:
    """Yield the record of each example of a group."""
    structure, solver = group.structure, group.structure.solver
    explanations: Any = [None] * len(decisions)
    answers = [decision.answer for decision in decisions]
    errors: Any = [None] * len(decisions)
    if isinstance(solver, Sampled):
        errors = solver.standard_errors(group.log_outcomes, list(map(structure.marginal_column, answers)))
    if explain:
        proofs = likeliest_proofs(structure, group.log_outcomes, answers)
        marginals = group.table[:, structure.marginal_columns.start :].tolist()
        names = list(map(written, structure.answers))
        explanations = (_explanation(names, *pair) for pair in zip(marginals, proofs, strict=True))
    for decision, explanation, error in zip(decisions, explanations, errors, strict=True):
        record = ProgramPrediction(
            id=decision.example.name,
            prediction=plain_result(decision.example.query, decision.answer),
            confidence=round(decision.confidence, 6),
            exact=decision.is_exact,
            explanation=explanation,
        )
        if not decision.is_exact:
            record["method"] = solver.method
        if error is not None:
            record["standard_error"] = round(error, 6)
        yield record


def _explanation(names: Sequence[str], log_marginals: Sequence[float], proof: Proof) -> Explanation:
    ranked = sorted(zip(names, log_marginals, strict=True), key=lambda pair: -pair[1])[:_ANSWERS_SHOWN]
    answers = {name: float(f"{min(math.exp(value), 1):.6g}") for name, value in ranked}
    return Explanation(answers=answers, proof=proof.steps, readings=proof.readings)

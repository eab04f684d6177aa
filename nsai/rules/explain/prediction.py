"""A trained model's answers in the rule file's own names, each with its evidence chain."""

import itertools
from collections.abc import Iterator
from typing import NotRequired, TypedDict

import torch
from torch import Tensor

from nsai.prediction import Prediction
from nsai.rules.cases import Cases, Verdict
from nsai.rules.explain.evidence import Evidence, Explainer, rounded
from nsai.rules.learning.model import RuleModel


class Explanation(TypedDict):
    conclusions: dict[str, float | None]  # each one's confidence, None if it is undetermined
    evidence: Evidence
    converged: NotRequired[bool]  # there only if a cycle had not settled


def predictions(
    model: RuleModel, explainer: Explainer | None, cases: Cases
) -> Iterator[Prediction[Explanation | None]]:
    """``prediction`` is the class where the conclusions are one exclusive group, and else the list that hold."""
    decision, verdict = model.decision, model(cases)
    holds, confidences = verdict["holds"], _determined(verdict)
    # The chance that every decision is right, were they independent.
    of_each = confidences.where(holds, (1 - confidences).where(decision.alone, 1)).nan_to_num(0.5)
    single = decision.is_one_group
    sureness = (of_each.prod(dim=1) * (holds.any(dim=1) | (not single))).tolist()
    open_rows = verdict["undetermined"].any(dim=1).tolist()
    explanations = explainer and _explanations(model, explainer, cases, verdict)
    for row, decided in enumerate(holds.tolist()):
        holding = list(itertools.compress(decision.ids, decided))
        yield Prediction(
            id=cases.names[row],
            prediction=next(iter(holding), None) if single or (not holding and open_rows[row]) else holding,
            confidence=round(sureness[row], 6),
            explanation=next(explanations) if explanations else None,
        )


def _explanations(model: RuleModel, explainer: Explainer, cases: Cases, verdict: Verdict) -> Iterator[Explanation]:
    decision, inference = model.decision, verdict["inference"]
    extras = {"final": rounded(_determined(verdict))}
    if model.layout.residual:
        extras["without_network"] = rounded(_determined(decision.verdict(inference, 0.0)))
    thresholds = rounded((-decision.offsets).sigmoid().masked_fill(~decision.alone, torch.nan)[None])[0]
    for row, evidence in enumerate(explainer.explain(inference, cases.cells, decision.facts.tolist())):
        for column, name in enumerate(decision.ids):
            decided = {key: values[row][column] for key, values in extras.items()}
            if thresholds[column] is not None:
                decided["threshold"] = thresholds[column]
            evidence[name] = {**evidence[name], "decision": decided}
        conclusions = dict(zip(decision.ids, extras["final"][row], strict=True))
        explanation = Explanation(conclusions=conclusions, evidence=evidence)
        if row in inference.unsettled:
            explanation["converged"] = False
        yield explanation


def _determined(verdict: Verdict) -> Tensor:
    return verdict["confidences"].masked_fill(verdict["undetermined"], torch.nan)

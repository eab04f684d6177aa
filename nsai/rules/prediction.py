"""A trained model's answers in the rule file's own names, each with its evidence chain."""

from collections.abc import Iterator
from typing import NotRequired, TypedDict

import torch

from nsai.prediction import Prediction
from nsai.rules.cases import Cases
from nsai.rules.evidence import Evidence, Explainer, rounded
from nsai.rules.model import RuleModel


class Explanation(TypedDict):
    conclusions: dict[str, float | None]  # each one's confidence, None if it is undetermined
    evidence: Evidence
    converged: NotRequired[bool]  # there only if a cycle had not settled


def predictions(model: RuleModel, explainer: Explainer, cases: Cases) -> Iterator[Prediction[Explanation]]:
    """``prediction`` is the class where the conclusions are one exclusive group, and else the list that hold."""
    decision, verdict = model.decision, model(cases)
    inference, holds, undetermined = verdict["inference"], verdict["holds"], verdict["undetermined"]
    confidences = verdict["confidences"].masked_fill(undetermined, torch.nan)
    # The chance that every decision is right, were they independent.
    of_each = confidences.where(holds, (1 - confidences).where(decision.alone, 1)).nan_to_num(0.5)
    single = len(decision.groups) == 1 and not decision.alone.any()
    sureness = (of_each.prod(dim=1) * (holds.any(dim=1) | (not single))).tolist()
    open_rows = undetermined.any(dim=1).tolist()
    extras = {"final": rounded(confidences)}
    if model.layout.residual:
        unaided = decision.verdict(inference, 0.0)
        extras["without_network"] = rounded(unaided["confidences"].masked_fill(unaided["undetermined"], torch.nan))
    thresholds = rounded((-decision.offsets).sigmoid().masked_fill(~decision.alone, torch.nan)[None])[0]

    chains = explainer.explain(inference, cases.cells, decision.facts.tolist())
    for row, (evidence, decided) in enumerate(zip(chains, holds.tolist(), strict=True)):
        for column, name in enumerate(decision.ids):
            evidence[name]["decision"] = {key: values[row][column] for key, values in extras.items()}
            if thresholds[column] is not None:
                evidence[name]["decision"]["threshold"] = thresholds[column]
        holding = [name for name, yes in zip(decision.ids, decided, strict=True) if yes]
        conclusions = dict(zip(decision.ids, extras["final"][row], strict=True))
        explanation = Explanation(conclusions=conclusions, evidence=evidence)
        if not inference.converged:
            explanation["converged"] = False
        yield {
            "id": cases.names[row],
            "prediction": next(iter(holding), None) if single or (not holding and open_rows[row]) else holding,
            "confidence": round(sureness[row], 6),
            "explanation": explanation,
        }

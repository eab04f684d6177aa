"""Turns a trained model's decisions into predictions in the rule file's own names, each with its evidence chain."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from nsai.prediction import Prediction
from nsai.rules.cases import Cases, Verdict
from nsai.rules.explain.evidence import Evidence, Explainer, Remarks, remarks, rounded
from nsai.rules.learning.choices import Choices
from nsai.rules.learning.model import RuleModel


class Explanation(Remarks):
    """The ``explanation`` of one prediction."""

    conclusions: dict[str, float | None]  # each one's final confidence, or None if it is undetermined
    evidence: Evidence


def predictions(
    model: RuleModel, explainer: Explainer | None, cases: Cases
) -> Iterator[Prediction[Explanation | None]]:
    """Run the model on a batch, and make a record for each case.

    Args:
        model: The trained model.
        explainer: Writes the evidence chains. With ``None``, the records have no explanation.
        cases: The batch.

    Yields:
        Each case's record. If the conclusions are one exclusive group, ``prediction`` is the class that holds, or
        ``None``. Otherwise it is the list of those that hold, or ``None`` if none does and some are undetermined.
        A model that concludes nothing, such as a hierarchy of perceived facts, predicts those facts instead.
    """
    decision = model.decision if model.decision.ids else model.perceived
    verdict = model(cases)
    if decision is model.perceived:
        verdict = _perceived_verdict(decision, verdict)
    confidences = _joint_confidences(decision, verdict).tolist()
    any_undetermined = verdict["undetermined"].any(dim=1).tolist()
    explanations = _explanations(model, decision, explainer, cases, verdict) if explainer else None
    for row, holds in enumerate(verdict["holds"].tolist()):
        holding = list(itertools.compress(decision.ids, holds))
        prediction: str | list[str] | None = holding
        if decision.is_one_group:
            prediction = holding[0] if holding else None
        elif not holding and any_undetermined[row]:
            prediction = None
        yield Prediction(
            id=cases.names[row],
            prediction=prediction,
            confidence=round(confidences[row], 6),
            explanation=next(explanations) if explanations else None,
        )


def _perceived_verdict(perceived: Choices, verdict: Verdict) -> Verdict:
    """Put decisions on the perceived facts in the place of those on conclusions."""
    scores = perceived.scores_in(verdict["inference"])
    confidences, holds = perceived.log_probs(scores).exp(), perceived.decide(scores)
    return verdict | {"confidences": confidences, "holds": holds, "undetermined": torch.zeros_like(holds)}


def _joint_confidences(decision: Choices, verdict: Verdict) -> Tensor:
    """Compute for each case the chance that all of its decisions are right, were they independent."""
    holds = verdict["holds"]
    confidences = _confidences_or_nan(verdict)
    # A class that does not hold counts as 1, because the class that does hold speaks for the whole group.
    if_rejected = (1 - confidences).where(decision.alone, 1)
    joint = confidences.where(holds, if_rejected).nan_to_num(0.5).prod(dim=1)
    return joint * holds.any(dim=1) if decision.is_one_group else joint


def _explanations(
    model: RuleModel, predicted: Choices, explainer: Explainer, cases: Cases, verdict: Verdict
) -> Iterator[Explanation]:
    """Yield each case's evidence chain, with a ``decision`` added to the entry of each conclusion."""
    decision = model.decision
    inference = verdict["inference"]
    confidences = {"final": rounded(_confidences_or_nan(verdict))}
    if model.layout.residual:
        confidences["without_network"] = rounded(_confidences_or_nan(decision.verdict(inference, residuals=0.0)))
    # `score + offset ≥ 0` is `confidence ≥ σ(−offset)`. The classes of a group have no threshold.
    [thresholds] = rounded((-decision.offsets).sigmoid().masked_fill(~decision.alone, torch.nan)[None])
    all_remarks = remarks(inference, model.engine.rules)
    for row, evidence in enumerate(explainer.explain(inference, cases.cells, predicted.facts.tolist())):
        for column, name in enumerate(decision.ids):
            details = {key: values[row][column] for key, values in confidences.items()}
            if thresholds[column] is not None:
                details["threshold"] = thresholds[column]
            evidence[name] = {**evidence[name], "decision": details}  # a copy, since cases share entries
        conclusions = dict(zip(predicted.ids, confidences["final"][row], strict=True))
        yield {"conclusions": conclusions, **next(all_remarks), "evidence": evidence}


def _confidences_or_nan(verdict: Verdict) -> Tensor:
    return verdict["confidences"].masked_fill(verdict["undetermined"], torch.nan)

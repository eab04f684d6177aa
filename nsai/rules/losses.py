"""What the rule learner minimises."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nsai.errors import require
from nsai.rules.cases import Cases, TrainingOutput
from nsai.rules.choices import IMPOSSIBLE, Choices
from nsai.rules.model import RuleModel

_SHARPENING = 0.5


@dataclass(frozen=True)
class Penalties:
    """Weights of the terms beside the labels' cross-entropy.

    Args:
        consistency: On unlabelled cases, the rules learn from the network's own guess, and the network from the
            sharpened answer of both. With no residual, the answer is only sharpened.
        sparsity: On the mean confidence of the perceived facts, so that they are false unless seen.
        amplification: The source article's consistency penalty: on the confidence that the rules add in all.
        prior: Holds weights and strengths near the expert's, with the force of about this many labels.
    """

    consistency: float = 0.0
    sparsity: float = 0.0
    amplification: float = 0.0
    prior: float = 0.05

    def __post_init__(self) -> None:
        require(min(vars(self).values()) >= 0, f"No penalty can be below 0: {self}.")


def pretraining_loss(model: RuleModel, cases: Cases) -> TrainingOutput:
    """The network by itself, on the labels of perceived facts and, with a residual, of conclusions."""
    reading = model.read(cases, model.features(cases), noisy=True)
    loss = _label_loss(model.perceived, reading.perceived, cases)
    if model.layout.residual:
        loss = loss + _label_loss(model.decision, reading.residuals, cases)
    return TrainingOutput(loss=loss, inference=None)


def joint_loss(model: RuleModel, cases: Cases, penalties: Penalties, labels: int, progress: float) -> TrainingOutput:
    """Through the rules. ``labels`` counts the labelled training cases, and ``progress`` runs from 0 to 1."""
    decision, features = model.decision, model.features(cases)
    reading = model.read(cases, features, noisy=True)
    inference = model.infer(cases, reading)
    by_rules = decision.middle_scores(inference)
    scores = by_rules + reading.residuals * decision.open
    loss = _label_loss(model.perceived, reading.perceived, cases) + _label_loss(decision, scores, cases)
    loss = loss + penalties.prior / max(labels, 1) * model.engine.weights.drift()

    if penalties.consistency:
        unlabelled = cases.labels[:, decision.facts].isnan()
        with torch.no_grad():
            calm = model.read(cases, features).residuals

        def agreement(student: Tensor, teacher: Tensor) -> Tensor:
            targets = decision.log_probs(teacher.detach()).exp().where(unlabelled, torch.nan)
            return _cross_entropy(decision, student, targets)

        both = (by_rules + calm * decision.open) / _SHARPENING
        # The answer of both is only as good as the rules' weights, so it is trusted gradually.
        term = progress * agreement(reading.residuals if model.layout.residual else scores, both)
        if model.layout.residual:
            term = term + agreement(by_rules, calm) + _label_loss(decision, reading.residuals, cases)
        loss = loss + penalties.consistency * term
    if penalties.sparsity and model.perceived.ids:
        loss = loss + penalties.sparsity * model.perceived.log_probs(reading.perceived).exp().mean()
    if penalties.amplification:
        derived = inference.log_lower[:, list(model.engine.rules.supports)]
        loss = loss + penalties.amplification * derived.exp().sum(dim=1).mean()
    return TrainingOutput(loss=loss, inference=inference)


def _label_loss(choices: Choices, scores: Tensor, cases: Cases) -> Tensor:
    return _cross_entropy(choices, scores, cases.labels[:, choices.facts])


def _cross_entropy(choices: Choices, scores: Tensor, targets: Tensor) -> Tensor:
    """The mean over the cases that have any target. A target that no weight could reach is left out."""
    reachable = (scores.abs() < -IMPOSSIBLE / 2) | ((scores > 0) == (targets > 0.5))
    targets = targets.where(reachable, torch.nan)
    return -choices.log_likelihood(scores, targets).sum() / (~targets.isnan()).any(dim=1).sum().clamp_min(1)

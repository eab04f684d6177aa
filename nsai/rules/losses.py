"""What the rule learner minimises."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from nsai.errors import require
from nsai.rules.cases import Cases, TrainingOutput
from nsai.rules.choices import IMPOSSIBLE, Choices
from nsai.rules.model import RuleModel

_SHARPENING = 0.5
_RAMP = 1 / 3


@dataclass(frozen=True)
class Penalties:
    """Weights of the terms beside the labels' cross-entropy.

    Args:
        consistency: On unlabelled cases, the residual learns from the sharpened answer of rules and network,
            and after pretraining the rules learn from the network. With no residual, the answer is only sharpened.
        sparsity: On the mean confidence of the perceived facts, so that they are false unless seen.
        amplification: The source article's consistency penalty: on the confidence that the rules add in all.
        prior: Holds weights and strengths near the expert's, with the force of about this many labels.
    """

    consistency: float = 0.0
    sparsity: float = 0.0
    amplification: float = 0.0
    prior: float = 0.1

    def __post_init__(self) -> None:
        require(min(vars(self).values()) >= 0, f"No penalty can be below 0: {self}.")


def pretraining_loss(model: RuleModel, cases: Cases) -> TrainingOutput:
    """The network by itself, on the labels of perceived facts and, with a residual, of conclusions."""
    reading = model.read(cases, model.features(cases), noisy=True)
    loss = _label_loss(model.perceived, reading.perceived, cases)
    if model.layout.residual:
        loss = loss + _label_loss(model.decision, reading.residuals, cases)
    return TrainingOutput(loss=loss, inference=None)


class Progress(NamedTuple):
    labels: int  # the labelled training cases
    share: float  # of the steps, from 0 to 1
    pretrained: bool  # whether the network was first trained by itself


def joint_loss(model: RuleModel, cases: Cases, penalties: Penalties, progress: Progress) -> TrainingOutput:
    """Through the rules."""
    decision, features = model.decision, model.features(cases)
    reading = model.read(cases, features, noisy=True)
    inference = model.infer(cases, reading)
    by_rules = decision.middle_scores(inference)
    scores = by_rules + reading.residuals * decision.open
    loss = _label_loss(model.perceived, reading.perceived, cases) + _label_loss(decision, scores, cases)
    loss = loss + penalties.prior / progress.labels * model.engine.weights.drift()

    if penalties.consistency:
        with torch.no_grad():
            guess = model.read(cases, features).residuals * decision.open
        student = reading.residuals if model.layout.residual else scores
        if progress.pretrained and model.layout.residual:
            # The network is a classifier in its own right: it can tell the rules how good they are, and it
            # already knows how common each class is, which the rules must not add again.
            loss = loss + _agreement(decision, cases, by_rules, guess) + _label_loss(decision, student, cases)
            by_rules = by_rules - decision.log_probs(by_rules).exp().mean(dim=0).log() * ~decision.alone
        # The answer of both is only as good as the rules' weights, so it is trusted gradually.
        trust = penalties.consistency * min(progress.share / _RAMP, 1)
        loss = loss + trust * _agreement(decision, cases, student, (by_rules + guess) / _SHARPENING)
    if penalties.sparsity and model.perceived.ids:
        loss = loss + penalties.sparsity * model.perceived.log_probs(reading.perceived).exp().mean()
    if penalties.amplification:
        derived = inference.log_lower[:, list(model.engine.rules.supports)]
        loss = loss + penalties.amplification * derived.exp().sum(dim=1).mean()
    return TrainingOutput(loss=loss, inference=inference)


def _agreement(choices: Choices, cases: Cases, student: Tensor, teacher: Tensor) -> Tensor:
    """On the conclusions that have no label."""
    unlabelled = cases.labels[:, choices.facts].isnan()
    return _cross_entropy(choices, student, choices.log_probs(teacher.detach()).exp().where(unlabelled, torch.nan))


def _label_loss(choices: Choices, scores: Tensor, cases: Cases) -> Tensor:
    return _cross_entropy(choices, scores, cases.labels[:, choices.facts])


def _cross_entropy(choices: Choices, scores: Tensor, targets: Tensor) -> Tensor:
    """The mean over the cases that have any target. A target that no weight could reach is left out."""
    reachable = (scores.abs() < -IMPOSSIBLE / 2) | ((scores > 0) == (targets > 0.5))
    targets = targets.where(reachable, torch.nan)
    return -choices.log_likelihood(scores, targets).sum() / (~targets.isnan()).any(dim=1).sum().clamp_min(1)

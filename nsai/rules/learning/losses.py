"""What the rule learner minimises."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from nsai.errors import require
from nsai.rules.cases import Cases, TrainingOutput
from nsai.rules.learning.choices import IMPOSSIBLE, Choices
from nsai.rules.learning.model import NetworkLogits, RuleModel
from nsai.transfer import to_device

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
    loss = _perception_loss(model, cases, reading)
    if model.layout.residual:
        loss = loss + _cross_entropy(model.decision, reading.residuals, model.decision.of(cases.labels))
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
    labels = decision.of(cases.labels)
    terms = [_Term(scores, labels)]
    if penalties.consistency:
        with torch.no_grad():
            guess = model.read(cases, features).residuals * decision.open
        student = reading.residuals if model.layout.residual else scores
        if progress.pretrained and model.layout.residual:
            # The network is a classifier in its own right: it can tell the rules how good they are, and it
            # already knows how common each class is, which the rules must not add again.
            terms += [_Term(by_rules, _taught(decision, labels, guess)), _Term(student, labels)]
            by_rules = by_rules.detach()
            by_rules = by_rules - decision.log_probs(by_rules).exp().mean(dim=0).log() * ~decision.alone
        # The answer of both is only as good as the rules' weights, so it is trusted gradually.
        trust = penalties.consistency * min(progress.share / _RAMP, 1)
        terms.append(_Term(student, _taught(decision, labels, (by_rules.detach() + guess) / _SHARPENING), trust))
    loss = _total(decision, terms) + _perception_loss(model, cases, reading)
    loss = loss.add(model.engine.weights.drift(), alpha=penalties.prior / progress.labels)
    if penalties.sparsity and model.perceived.ids:
        loss = loss + penalties.sparsity * model.perceived.log_probs(reading.perceived).exp().mean()
    if penalties.amplification:
        derived = inference.log_lower[:, list(model.engine.rules.supports)]
        loss = loss + penalties.amplification * derived.exp().sum(dim=1).mean()
    return TrainingOutput(loss=loss, inference=inference)


class _Term(NamedTuple):
    scores: Tensor
    targets: Tensor
    weight: float = 1.0


def _total(choices: Choices, terms: list[_Term]) -> Tensor:
    """The weighted cross-entropies, from one pass, since each costs dozens of small calls."""
    scores, targets, weights = zip(*terms, strict=True)
    losses = _cross_entropy(choices, torch.stack(scores), torch.stack(targets))
    return (losses * to_device(torch.tensor(weights), losses.device)).sum()


def _taught(choices: Choices, labels: Tensor, teacher: Tensor) -> Tensor:
    """Targets for the conclusions that have no label."""
    return choices.log_probs(teacher).exp().where(labels.isnan(), torch.nan)


def _perception_loss(model: RuleModel, cases: Cases, reading: NetworkLogits) -> Tensor:
    if not model.perceived.ids:
        return reading.perceived.sum()
    return _cross_entropy(model.perceived, reading.perceived, model.perceived.of(cases.labels))


def _cross_entropy(choices: Choices, scores: Tensor, targets: Tensor) -> Tensor:
    """The mean over the cases that have any target. A target that no weight could reach is left out."""
    fixed = scores.detach()
    reachable = (fixed.abs() < -IMPOSSIBLE / 2) | ((fixed > 0) == (targets > 0.5))
    targets = targets.where(reachable, torch.nan)
    return choices.log_likelihood(scores, targets).sum(-1) / -(~targets.isnan()).any(dim=-1).sum(-1).clamp_min(1)

"""The rule learner's two training losses: one for the network by itself, and one through the rules."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from nsai.errors import require
from nsai.rules.cases import Cases, TrainingOutput
from nsai.rules.learning.choices import IMPOSSIBLE, Choices
from nsai.rules.learning.model import RuleModel
from nsai.transfer import to_device

_TEMPERATURE = 0.5  # sharpens the pseudo-labels
_RAMP_UP_SHARE = 1 / 3  # the share of training over which the weight of the pseudo-labels rises from 0


@dataclass(frozen=True)
class Penalties:
    """The weights of the terms that the joint loss adds to the labels' cross-entropy.

    Args:
        consistency: The weight of self-training on unlabelled cases. The residual learns from the sharpened answer
            of rules and network, and after pretraining the rules learn from the network. With no residual, the
            answer is only sharpened.
        sparsity: The weight of the mean confidence of the perceived facts, which keeps them false unless seen.
        amplification: The weight of the summed confidence of the derived facts. This is the source article's
            consistency penalty.
        prior: Holds weights and strengths near the expert's, with the force of about this many labels.
    """

    consistency: float = 0.0
    sparsity: float = 0.0
    amplification: float = 0.0
    prior: float = 0.1

    def __post_init__(self) -> None:
        require(min(vars(self).values()) >= 0, f"No penalty can be below 0: {self}.")


class Progress(NamedTuple):
    """What the joint loss needs to know about the training run."""

    labelled_cases: int  # in the training data
    share_done: float  # of the training steps, from 0 to 1
    pretrained: bool  # whether the network was first trained by itself


class _Term(NamedTuple):
    """One weighted cross-entropy, of ``[cases, conclusions]`` scores against targets with NaN for none."""

    scores: Tensor
    targets: Tensor
    weight: float = 1.0


def pretraining_loss(model: RuleModel, cases: Cases) -> TrainingOutput:
    """Compute the loss of the network by itself, with the rules left out.

    It is the cross-entropy of the perceived facts against their labels. If the model has a residual, the residuals
    count as the conclusions' logits, and their cross-entropy is added.

    Returns:
        The scalar loss, and ``None`` for the inference.
    """
    logits = model.read(cases, model.features(cases), noisy=True)
    loss = _perception_loss(model, cases, logits.perceived)
    if model.layout.residual:
        loss = loss + _cross_entropy(model.decision, logits.residuals, model.decision.of(cases.labels))
    return TrainingOutput(loss=loss, inference=None)


def joint_loss(model: RuleModel, cases: Cases, penalties: Penalties, progress: Progress) -> TrainingOutput:
    """Compute the negative log-likelihood of the labels under the rules, plus the penalties.

    With s the rules' scores for the conclusions (see `Decision`), r the network's residuals, and y the labels::

        loss = CE(s + r, y) + CE(logits of the perceived facts, their labels)
             + prior / labelled training cases · Σ (logit of a weight or strength − its start)²
             + sparsity · mean over cases and perceived facts of their confidence
             + amplification · mean over cases of Σ confidences of the derived facts (their lower bounds)
             + consistency · min(3 · share of training done, 1) · CE(r, probabilities(2 · (s + r₀)))

    CE is minus `Choices.log_likelihood`, averaged over the cases that have any target. The last line is
    self-training: its targets have no gradient, and exist only where y is missing. r₀ is r without dropout. In a model
    with no residual, s learns from those targets in place of r. Under constraints, the logits of the perceived facts
    are those after conditioning.

    A pretrained residual is a classifier in its own right. So if ``consistency`` is above 0, such a model has two more
    terms, each of weight 1: ``CE(s, probabilities(r₀))`` where y is missing, and ``CE(r, y)``. And since r₀ already
    knows how common each class is, the s in the last line has the log of each class's mean probability subtracted.

    Args:
        model: The network, the rules and the decision layer.
        cases: A batch, which may mix labelled and unlabelled cases.
        penalties: The weights in the formula.
        progress: The state of the training run.

    Returns:
        The scalar loss, and the engine's inference for the batch.
    """
    decision = model.decision
    features = model.features(cases)
    logits = model.read(cases, features, noisy=True)
    inference = model.infer(cases, logits)
    rule_scores = decision.middle_scores(inference)
    scores = rule_scores + logits.residuals * decision.open
    labels = decision.of(cases.labels)

    terms = [_Term(scores, labels)]
    if penalties.consistency:
        with torch.no_grad():
            clean_residuals = model.read(cases, features).residuals * decision.open
        student = logits.residuals if model.layout.residual else scores
        teacher_rule_scores = rule_scores.detach()
        if progress.pretrained and model.layout.residual:
            terms.append(_Term(rule_scores, _pseudo_labels(decision, clean_residuals, labels)))
            terms.append(_Term(student, labels))
            teacher_rule_scores = _without_class_frequencies(decision, teacher_rule_scores)
        teacher = (teacher_rule_scores + clean_residuals) / _TEMPERATURE
        # The teacher is only as good as the rules' weights, so it is trusted gradually.
        weight = penalties.consistency * min(progress.share_done / _RAMP_UP_SHARE, 1)
        terms.append(_Term(student, _pseudo_labels(decision, teacher, labels), weight))

    perceived = model.perceived.scores_in(inference) if model.engine.is_constrained else logits.perceived
    loss = _weighted_sum(decision, terms) + _perception_loss(model, cases, perceived)
    loss = loss.add(model.engine.weights.drift(), alpha=penalties.prior / progress.labelled_cases)
    if penalties.sparsity and model.perceived.ids:
        loss = loss + penalties.sparsity * model.perceived.log_probs(logits.perceived).exp().mean()
    if penalties.amplification:
        log_derived = inference.log_lower[:, list(model.engine.rules.supports)]
        loss = loss + penalties.amplification * log_derived.exp().sum(dim=1).mean()
    return TrainingOutput(loss=loss, inference=inference)


def _weighted_sum(choices: Choices, terms: list[_Term]) -> Tensor:
    """Add up the terms. They are stacked into one call, since each cross-entropy costs dozens of small operations."""
    scores, targets, weights = zip(*terms, strict=True)
    losses = _cross_entropy(choices, torch.stack(scores), torch.stack(targets))
    return (losses * to_device(torch.tensor(weights), losses.device)).sum()


def _pseudo_labels(choices: Choices, teacher_scores: Tensor, labels: Tensor) -> Tensor:
    """Return the teacher's probabilities where there is no label, and NaN where there is one."""
    return choices.log_probs(teacher_scores).exp().where(labels.isnan(), torch.nan)


def _without_class_frequencies(choices: Choices, scores: Tensor) -> Tensor:
    """Subtract from each class's score the log of its mean probability in the batch (distribution alignment)."""
    log_frequencies = choices.log_probs(scores).exp().mean(dim=0).log()
    return scores - log_frequencies * ~choices.alone


def _perception_loss(model: RuleModel, cases: Cases, scores: Tensor) -> Tensor:
    if not model.perceived.ids:
        return scores.sum()  # the sum of an empty tensor: a 0 with the right device and dtype
    return _cross_entropy(model.perceived, scores, model.perceived.of(cases.labels))


def _cross_entropy(choices: Choices, scores: Tensor, targets: Tensor) -> Tensor:
    """Reduce ``[..., cases, ids]`` scores and targets to ``[...]``, the mean over the cases that have any target.

    A score of about ±IMPOSSIBLE means that the rules are certain whatever their weights are. A target that
    contradicts such a score is left out, because it would add a huge loss that nothing can reduce.
    """
    values = scores.detach()
    is_uncertain = values.abs() < -IMPOSSIBLE / 2
    agrees = (values > 0) == (targets > 0.5)
    targets = targets.where(is_uncertain | agrees, torch.nan)
    cases_with_targets = (~targets.isnan()).any(dim=-1).sum(-1).clamp_min(1)
    return choices.log_likelihood(scores, targets).sum(-1) / -cases_with_targets

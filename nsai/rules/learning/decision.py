"""Turns the rules' confidences, and any residual from the network, into decisions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from nsai.rules.cases import Verdict
from nsai.rules.engine.connectives import log_not, segment_max
from nsai.rules.engine.inference import Inference
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.learning.choices import IMPOSSIBLE, Choices, log_middle


class _Bounds(NamedTuple):
    """The least and the most that ``[cases, columns]`` values can be, whatever the unknown inputs are."""

    lower: Tensor
    upper: Tensor

    def columns(self, index: Tensor) -> "_Bounds":
        return _Bounds(self.lower[:, index], self.upper[:, index])


class Grounds(NamedTuple):
    """All that a decision needs besides the offsets, each ``[cases, conclusions]``. It is small enough to keep."""

    scores: Tensor  # of the mean of each fact's bounds
    lower_scores: Tensor
    upper_scores: Tensor
    lower_hard: Tensor  # the bounds on the value of the strongest hard rule
    upper_hard: Tensor

    def shifted(self, residuals: Tensor) -> "Grounds":
        """Add ``[cases, conclusions]`` residuals to the scores."""
        scores, lower, upper, *hard = self
        return Grounds(scores + residuals, lower + residuals, upper + residuals, *hard)


class Decision(Choices):
    """Scores each conclusion from its confidence p under the rules, and decides whether it holds.

    The score is a logit::

        for a conclusion that stands alone:  log(p + leak) − log(1 − p + leak) + residual
        for a class of an exclusive group:   log(p + leak) + prior + residual

    The leak and the prior are learned for each conclusion. The leak keeps the score finite, or no residual could
    outweigh a confidence of 0. Where there is no residual, the leak is as good as 0.

    Hard rules overrule the score. A hard rule's value is a floor for its conclusion's confidence, and from 0.5 it
    settles the decision.

    Args:
        base: The rules.
        ids: The conclusions to decide on, which give the order of the columns.
        residual: Whether a network adds residuals to the scores.
        leak: The leak before training.

    Attributes:
        fixed: ``[conclusions]``, whether one stands alone and has only hard rules, so that nothing may shift it.
        open: ``[conclusions]``, whether one takes a residual and a leak.
        offsets: ``[conclusions]``, which are added to the scores to decide. Calibration sets them.
        hard_rules: The positions in the file of the conclusions' hard rules.
        hard_columns: The column that each of those rules concludes.
    """

    offsets: Tensor
    fixed: Tensor
    open: Tensor
    hard_rules: Tensor
    hard_columns: Tensor

    def __init__(self, base: RuleBase, ids: Sequence[str], residual: bool, leak: float) -> None:
        super().__init__(base, ids)
        supports = [base.supports[base.index[name]] for name in ids]
        hard = [(rule, column) for column, rules in enumerate(supports) for rule in rules if base.rules[rule].hard]
        only_hard = [bool(rules) and all(base.rules[rule].hard for rule in rules) for rules in supports]
        fixed = torch.tensor(only_hard, dtype=torch.bool) & self.alone
        self.hold(
            hard_rules=[rule for rule, _ in hard],
            hard_columns=[column for _, column in hard],
            fixed=fixed,
            open=~fixed & residual,
        )
        self.register_buffer("offsets", torch.zeros(len(ids)))
        self.log_leaks = nn.Parameter(torch.full((len(ids),), math.log(leak)), requires_grad=residual and len(ids) > 0)
        self.priors = nn.Parameter(torch.zeros(len(ids)), requires_grad=len(ids) > 0)

    def rule_scores(self, log_confidences: Tensor) -> Tensor:
        """Turn ``[cases, facts]`` log-confidences into ``[cases, conclusions]`` scores, with no residual yet."""
        log_p = self.of(log_confidences)
        log_leaks = self.log_leaks.where(self.open, IMPOSSIBLE)
        log_against = torch.logaddexp(log_not(log_p), log_leaks)
        log_for = torch.logaddexp(log_p, log_leaks)
        return log_for - log_against.where(self.alone, -self.priors)

    def middle_scores(self, inference: Inference) -> Tensor:
        """Compute the ``[cases, conclusions]`` `rule_scores` of the mean of each fact's lower and upper bound."""
        return self.rule_scores(log_middle(inference))

    def verdict(self, inference: Inference, residuals: Tensor | float) -> Verdict:
        """Decide on every conclusion of every case.

        A conclusion that stands alone holds if its score plus its offset is at least 0, or a hard rule fires for it.
        In a group, the most confident class holds. A decision that an unknown input could change is undetermined, and
        then the conclusion does not hold.

        Args:
            inference: The engine's output.
            residuals: ``[cases, conclusions]`` from the network, or 0 to decide by the rules alone.

        Returns:
            The scores, the final confidences and the decisions, each ``[cases, conclusions]``.
        """
        shifts = (residuals * self.open).expand(len(inference.log_lower), -1)
        grounds = self.grounds(inference).shifted(shifts)
        confidences, holds, undetermined = self.decide_on(grounds)
        return Verdict(
            inference=inference,
            residuals=shifts,
            scores=grounds.scores,
            confidences=confidences,
            holds=holds,
            undetermined=undetermined,
        )

    def grounds(self, inference: Inference) -> Grounds:
        """Reduce the engine's output to what the rules alone say about each conclusion."""
        scores = lower = upper = self.middle_scores(inference)
        if inference.bounded:
            lower, upper = self.rule_scores(inference.log_lower), self.rule_scores(inference.log_upper)
        return Grounds(scores, lower, upper, *map(self._strongest_hard_rule, inference.firing))

    def decide_on(self, grounds: Grounds) -> tuple[Tensor, Tensor, Tensor]:
        """Decide as `verdict` describes, by the present offsets.

        Returns:
            The confidences, whether each conclusion holds, and whether it is undetermined.
        """
        scores, calibrated = grounds.scores, grounds.scores + self.offsets
        score_bounds = _Bounds(grounds.lower_scores + self.offsets, grounds.upper_scores + self.offsets)
        hard = _Bounds(grounds.lower_hard, grounds.upper_hard)

        # First every column is treated as standing alone. There an offset moves the threshold, not the confidence.
        confidences = self.log_probs(scores).exp().maximum(hard.lower)
        holds = (score_bounds.lower >= 0) | (hard.lower >= 0.5)
        could_hold = (score_bounds.upper >= 0) | (hard.upper >= 0.5)
        undetermined = could_hold & ~holds

        # Then the columns of each group are overwritten.
        for group in self.groups:
            confidences[:, group], holds[:, group], undetermined[:, group] = _decide_group(
                calibrated[:, group], score_bounds.columns(group), hard.columns(group)
            )
        return confidences, holds, undetermined

    def _strongest_hard_rule(self, firing: Tensor) -> Tensor:
        """Reduce ``[cases, rules]`` values to ``[cases, conclusions]``: the largest of a hard rule, or 0."""
        hard_values = firing.T.index_select(0, self.hard_rules)
        return segment_max(hard_values, self.hard_columns, len(self.ids), floor=0).T


def _decide_group(scores: Tensor, score_bounds: _Bounds, hard: _Bounds) -> tuple[Tensor, Tensor, Tensor]:
    """Choose at most one class of an exclusive group for each case.

    Hard rules take their share of the probability first, and the softmax divides what is left. With hᵢ the value of
    the strongest hard rule for class i::

        confidenceᵢ = hᵢ / max(Σh, 1) + max(1 − Σh, 0) · softmax(scores)ᵢ

    Args:
        scores: ``[cases, classes]``, with residuals and offsets.
        score_bounds: The bounds on those scores.
        hard: The bounds on h.

    Returns:
        The confidences, whether each class holds, and whether it is undetermined, each ``[cases, classes]``.
    """
    hard_total = hard.lower.sum(-1, keepdim=True)
    confidences = hard.lower / hard_total.clamp_min(1) + (1 - hard_total).clamp_min(0) * scores.softmax(-1)
    best = confidences.argmax(-1, keepdim=True)  # [cases, 1], as are the conditions below
    is_best = torch.arange(scores.shape[1], device=best.device) == best

    # There are three ways in which the choice can be undetermined.
    best_rival_score = score_bounds.upper.masked_fill(is_best, -torch.inf).amax(-1, keepdim=True)
    rival_could_outscore = (
        (score_bounds.lower.gather(1, best) < best_rival_score)
        & (score_bounds.lower != score_bounds.upper).any(-1, keepdim=True)  # an unknown matters
        & (hard_total < 0.5)  # no hard rule settles it
    )
    rival_hard_rule_could_fire = ((hard.upper - hard.lower).masked_fill(is_best, 0) >= 0.5).any(-1, keepdim=True)
    hard_rules_conflict = (hard.lower >= 0.5).sum(-1, keepdim=True) > 1
    undetermined = rival_could_outscore | rival_hard_rule_could_fire | hard_rules_conflict

    # Where no rule fires and there is no residual, every score is about IMPOSSIBLE, and no class is chosen.
    supported = score_bounds.upper.amax(-1, keepdim=True) > IMPOSSIBLE / 2
    return confidences * supported, is_best & supported & ~undetermined, undetermined.expand_as(is_best)

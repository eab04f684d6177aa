"""From the rules' confidences, and any residual from the network, to decisions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nsai.rules.cases import Verdict
from nsai.rules.engine.connectives import log_not, peaks
from nsai.rules.engine.inference import Inference
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.learning.choices import IMPOSSIBLE, Choices


class Decision(Choices):
    """``score = the rules' log-odds + residual``, or in an exclusive group their log-confidence + a learned
    prior for the class + residual.

    With a residual, the rules' confidence is first softened by a learned leak, or nothing could outweigh a 0.
    A hard rule that fires has the last word, and a lone conclusion with only hard rules gets no residual.

    Attributes:
        offsets: Added to the scores to decide; set by calibration.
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
        self.hold(hard_rules=[rule for rule, _ in hard], hard_columns=[column for _, column in hard])
        fixed = [bool(rules) and all(base.rules[rule].hard for rule in rules) for rules in supports]
        self.register_buffer("fixed", torch.tensor(fixed, dtype=torch.bool) & self.alone, persistent=False)
        self.register_buffer("open", ~self.fixed & residual, persistent=False)
        self.register_buffer("offsets", torch.zeros(len(ids)))
        self.log_leaks = nn.Parameter(torch.full((len(ids),), math.log(leak)), requires_grad=residual)
        self.priors = nn.Parameter(torch.zeros(len(ids)))

    def rule_scores(self, log_confidences: Tensor) -> Tensor:
        """From ``[cases, facts]`` to ``[cases, conclusions]``."""
        log_p, leaks = self.of(log_confidences), self.log_leaks.where(self.open, IMPOSSIBLE)
        against = torch.logaddexp(log_not(log_p), leaks)
        return torch.logaddexp(log_p, leaks) - against.where(self.alone, -self.priors)

    def middle_scores(self, inference: Inference) -> Tensor:
        """With an unknown input taken as neither false nor true."""
        if not inference.bounded:
            return self.rule_scores(inference.log_lower)
        bounds = torch.stack([inference.log_lower, inference.log_upper]).clamp_min(2 * IMPOSSIBLE)
        return self.rule_scores((bounds.logsumexp(0) - math.log(2)).clamp_max(0))

    def verdict(self, inference: Inference, residuals: Tensor | float) -> Verdict:
        shift = residuals * self.open
        scores = self.middle_scores(inference) + shift
        least = most = scores + self.offsets
        if inference.bounded:
            bounds = inference.log_lower, inference.log_upper
            least, most = (self.rule_scores(bound) + shift + self.offsets for bound in bounds)
        firmest, possible = (self._hard_support(firing) for firing in inference.firing)
        confidences = self.log_probs(scores + self.offsets * ~self.alone).exp().maximum(firmest)
        holds = (least >= 0) | (firmest >= 0.5)
        undetermined = ~holds & ((most >= 0) | (possible >= 0.5))
        for group in self.groups:
            claimed = firmest[:, group].sum(-1, keepdim=True)
            free = (scores + self.offsets)[:, group].softmax(-1)
            confidences[:, group] = firmest[:, group] / claimed.clamp_min(1) + (1 - claimed).clamp_min(0) * free
            best = confidences[:, group].argmax(-1, keepdim=True)
            chosen = torch.arange(len(group), device=best.device) == best
            rival = most[:, group].masked_fill(chosen, -torch.inf).amax(-1, keepdim=True)
            unsure = (least[:, group].gather(1, best) < rival) & (least != most)[:, group].any(-1, keepdim=True)
            unsure = (unsure & (claimed < 0.5)) | ((possible - firmest)[:, group].masked_fill(chosen, 0) >= 0.5).any(
                -1, True
            )
            unsure |= (firmest[:, group] >= 0.5).sum(-1, keepdim=True) > 1  # hard rules that contradict each other
            supported = most[:, group].amax(-1, keepdim=True) > IMPOSSIBLE / 2  # with no rule and no residual, no class
            holds[:, group], undetermined[:, group] = chosen & supported & ~unsure, unsure.expand_as(chosen)
            confidences[:, group] *= supported
        return Verdict(
            inference=inference, scores=scores, confidences=confidences, holds=holds, undetermined=undetermined
        )

    def _hard_support(self, firing: Tensor) -> Tensor:
        return peaks(firing.T.index_select(0, self.hard_rules), self.hard_columns, len(self.ids), floor=0).T

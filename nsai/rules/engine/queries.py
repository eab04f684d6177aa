"""Connects a `Translation` to tensors: from confidences to its outcomes, and from its roots to the tangled values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.rules.engine.connectives import log_not
from nsai.rules.engine.indices import index_tensor
from nsai.rules.engine.translation import Translation

_ROUNDING_STEPS = 32


class Answers(NamedTuple):
    """The values of some tangles. With unknowns there are twice as many rows as cases, lower bounds first."""

    facts: Tensor  # the positions of the tangled facts
    rules: Tensor  # those of their rules
    constraints: Tensor  # those of their constraints, in `RuleBase.prohibitions`
    log_facts: Tensor  # [rows, tangled facts]
    log_rules: Tensor  # [rows, their rules]
    accepted: Tensor  # [rows, tangled facts], the probability of the worlds that each value is a share of
    violated: Tensor  # [batch, their constraints], whether one cannot be kept


class Queries:
    """The index tensors of a translation, on one device."""

    @torch.inference_mode(False)  # autograd cannot save an index that was made in inference mode
    def __init__(self, translation: Translation, device: torch.device) -> None:
        def columns(rows: Sequence[Sequence[int]], count: int) -> tuple[Tensor, ...]:
            return index_tensor(np.array(rows), device).view(len(rows), count).T.contiguous().unbind()

        self._bounded = translation.bounded
        chances = translation.chances
        self._chance_count = len(chances)
        factors = [(number, factor) for number, chance in enumerate(chances) for factor in chance.factors]
        weakened = [(number, factor) for number, factor in factors if factor.strength is not None]
        full = [(number, factor) for number, factor in factors if factor.strength is None]
        weighted = [(number, chance.weight) for number, chance in enumerate(chances) if chance.weight is not None]
        self._factor_owners, self._sources, negated = columns([(n, f.source, f.negated) for n, f in weakened + full], 3)
        self._negated = negated.bool() if any(factor.negated for _, factor in factors) else None
        self._strengths = index_tensor([factor.strength or 0 for _, factor in weakened], device)
        self._weight_owners, self._weights = columns(weighted, 2)
        self._outcomes = index_tensor([kind * len(chances) + number for number, kind in translation.outcomes], device)

        self._facts = index_tensor(translation.facts, device)
        self._rules = index_tensor(translation.rules, device)
        queries = translation.fact_queries + translation.rule_queries
        rails = 1 + translation.bounded
        self._queries = index_tensor(np.array(queries).reshape(len(queries), rails, 4).T.flatten(), device)
        self._query_shape = 4, rails, len(queries)
        self._constraints, self._kept, self._all_kept = columns(translation.constraints, 3)

    def log_outcomes(self, log_sources: Tensor, log_weights: Tensor, strengths: Tensor) -> Tensor:
        """Compute the ``[batch, outcomes]`` log-probabilities of the program's outcomes.

        Args:
            log_sources: ``[rows, columns]``, the table that `Positions` describes.
            log_weights: ``[rules]``, from `Weights`.
            strengths: ``[edges]``, from `Weights`.
        """
        factors = log_sources.index_select(1, self._sources)
        if self._negated is not None:
            opposite = factors.roll(len(factors) // 2, dims=0) if self._bounded else factors
            factors = log_not(opposite).where(self._negated, factors)
        if count := len(self._strengths):
            weakened = (factors[:, :count].expm1() * strengths.index_select(0, self._strengths)).log1p()
            factors = torch.cat([weakened, factors[:, count:]], dim=1)
        chances = factors.new_zeros(self._chance_count)
        chances = chances.index_add(0, self._weight_owners, log_weights.index_select(0, self._weights))
        chances = chances.expand(len(factors), -1).index_add(1, self._factor_owners, factors)
        if self._bounded:
            lower, upper = chances.tensor_split(2)
            outcomes = [lower, log_not(upper), upper + log_not(_difference(lower, upper, both_false=0))]
        else:
            outcomes = [chances, log_not(chances)]
        return torch.cat(outcomes, dim=1).index_select(1, self._outcomes)

    def answers(self, log_roots: Tensor) -> Answers:
        """Read the answers off the ``[batch, roots]`` log-probabilities of the program's roots."""
        picked = log_roots.index_select(1, self._queries).unflatten(1, self._query_shape)
        holds, fails, given, plain = picked.permute(1, 2, 0, 3)  # each is [rails, batch, queries]
        # 0 / 0 is a lower bound where the event cannot fail, and an upper bound where it cannot hold.
        odds = [_difference(holds[rail], fails[rail], (torch.inf, -torch.inf)[rail]) for rail in range(len(holds))]
        is_ratio = (given > -torch.inf).flatten(0, 1)
        log_values = F.logsigmoid(_stacked(odds)).where(is_ratio, _stacked(plain.unbind()).clamp_max(0))
        count = len(self._facts)
        with torch.no_grad():
            accepted = torch.logaddexp(holds[..., :count], fails[..., :count]).flatten(0, 1).exp()
            violated = self._violated(log_roots == -torch.inf)
        log_facts, log_rules = log_values[:, :count], log_values[:, count:].detach()
        return Answers(self._facts, self._rules, self._constraints, log_facts, log_rules, accepted, violated)

    def _violated(self, impossible: Tensor) -> Tensor:
        """Blame each constraint that cannot be kept. If a tangle's can only not be kept together, blame them all."""
        alone = impossible.index_select(1, self._kept)
        if not len(self._kept):
            return alone
        blamed = torch.zeros_like(impossible, dtype=torch.float32).index_add(1, self._all_kept, alone.float())
        return alone | (impossible & (blamed == 0)).index_select(1, self._all_kept)


def _stacked(bounds: Sequence[Tensor]) -> Tensor:
    """Put upper bounds below the lower ones. They have other roots, so those that differ by rounding are made equal."""
    if len(bounds) == 1:
        return bounds[0]
    lower, upper = bounds
    tolerance = _ROUNDING_STEPS * torch.finfo(lower.dtype).eps
    return torch.cat([lower, lower.where((upper - lower).abs() < tolerance * (1 + lower.abs()), upper)])


def _difference(first: Tensor, second: Tensor, both_false: float) -> Tensor:
    """Subtract logarithms, with a set value in place of the NaN where both are ``-inf``."""
    difference = first - second
    return difference.masked_fill(difference.isnan(), both_false)

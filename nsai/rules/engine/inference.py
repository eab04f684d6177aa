"""The result of a call to the rule engine, and helpers for its lower and upper bounds."""

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nsai.rules.engine.indices import index_tensor
from nsai.rules.language.rulebase import RuleBase


class RuleValues(NamedTuple):
    """The values of some rules."""

    rules: Tensor  # their positions in the file
    log_values: Tensor  # [rules, batch]


class Inference:
    """Holds every fact's confidence as a lower and an upper bound, which differ only where an unknown input matters.

    Args:
        base: The rules.
        log_values: ``[batch, facts]`` log-confidences. If ``bounded``, it is ``[2·batch, facts]``, with all lower
            bounds first, and ``rule_values`` and ``unsettled`` have that doubled batch too.
        rule_values: Those of the rules that were evaluated. Any other concludes an input, and counts as 0.
        bounded: Whether the inputs could have unknowns.
        unsettled: For each cycle that was cut off, a ``[batch]`` mask of the cases that were still changing.
        exact: Whether the values are exact probabilities.
        standard_errors: See below.
        broken: The positions of some constraints, and ``[batch, constraints]``: whether each could not be kept.

    Attributes:
        log_lower: ``[batch, facts]``, the logarithms of the lower bounds, with gradients.
        log_upper: Those of the upper bounds. It is the same tensor as ``log_lower``, unless ``bounded``.
        bounded: Whether the two bounds can differ.
        converged: Whether every cycle reached its fixed point within ``max_steps``.
        approximate: The rows that were sampled, or computed by other semantics than ``exact``.
        standard_errors: ``[batch, facts]`` if any fact was sampled, with 0 for those that were not.
        overfull_groups: ``[batch, input groups]``, whether each added up to more than 1, if there are any.
    """

    def __init__(
        self,
        base: RuleBase,
        log_values: Tensor,
        rule_values: list[RuleValues],
        bounded: bool,
        unsettled: list[Tensor],
        exact: bool,
        standard_errors: Tensor | None = None,
        broken: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        self.bounded = bounded
        self.converged = not unsettled
        self.log_lower, self.log_upper = self._split_bounds(log_values)
        self.approximate: Collection[int] = () if exact else range(len(self.log_lower))
        self.standard_errors = standard_errors
        self.overfull_groups: Tensor | None = None
        self._base = base
        self._rule_values = rule_values
        self._unsettled = unsettled
        self._broken = broken

    @classmethod
    def joined(cls, base: RuleBase, parts: Sequence[tuple[NDArray[np.int64], "Inference"]], bounded: bool) -> Self:
        """Put together a batch that was evaluated in parts. Each part comes with the rows that it has."""
        inferences = [inference for _, inference in parts]
        device = inferences[0].log_lower.device
        order = index_tensor(np.concatenate([rows for rows, _ in parts]).argsort(), device)

        def join(tensors: Sequence[Tensor]) -> Tensor:
            return torch.cat(list(tensors)).index_select(0, order)

        halves = range(1 + bounded)
        log_values = torch.cat([join([(each.log_lower, each.log_upper)[n] for each in inferences]) for n in halves])
        log_firing = torch.cat([join([each.firing[n] for each in inferences]) for n in halves]).log()
        rule_values = [RuleValues(torch.arange(len(base.rules), device=device), log_firing.T)]
        converged = all(each.converged for each in inferences)
        unsettled = [] if converged else [join([each.unsettled_mask for each in inferences])]
        broken = torch.arange(len(base.prohibitions), device=device), join([each.broken_mask for each in inferences])
        whole = cls(base, log_values, rule_values, bounded, unsettled, exact=True, broken=broken)
        whole.approximate = {row for rows, each in parts if each.approximate for row in rows.tolist()}
        if whole.approximate:
            errors = ((each.standard_errors, each.log_lower) for each in inferences)
            whole.standard_errors = join([torch.zeros_like(like) if own is None else own for own, like in errors])
        return whole

    @property
    def exact(self) -> bool:
        """Whether every value of the batch is an exact probability, or an exact bound."""
        return self.converged and not self.approximate

    @property
    def confidences(self) -> Tensor:
        """The ``[batch, facts]`` confidences, with NaN for a fact that depends on an unknown input.

        A fact that holds whatever the unknown inputs are (0.5 or more) has its lower bound.
        """
        lower = self.log_lower.exp()
        return reported_confidence(lower, self.log_upper.exp()) if self.bounded else lower

    @functools.cached_property
    def firing(self) -> tuple[Tensor, Tensor]:
        """The lower and upper bounds on each rule's value, ``[batch, rules]`` in the file's order, with no gradient."""
        rows = len(self.log_lower) * (1 + self.bounded)
        log_values = self.log_lower.new_full((len(self._base.rules), rows), -torch.inf)
        if self._rule_values:
            log_values.index_copy_(0, *map(torch.cat, zip(*self._rule_values, strict=True)))
        return self._split_bounds(log_values.exp_().T)

    @functools.cached_property
    def unsettled(self) -> frozenset[int]:
        """The rows of the batch in which a cycle was cut off before it reached its fixed point."""
        return frozenset(() if self.converged else self.unsettled_mask.nonzero().view(-1).tolist())

    @functools.cached_property
    def violated(self) -> dict[int, list[str]]:
        """For each row whose inputs contradict any, the ids of those constraints and exclusive groups."""
        base = self._base
        ids = [prohibition.id for prohibition in base.prohibitions]
        masks = [self.broken_mask]
        if self.overfull_groups is not None:
            ids += [group.id for group in base.exclusive if base.index[group.facts[0]] not in base.supports]
            masks.append(self.overfull_groups)
        found = defaultdict(list)
        for row, column in torch.cat(masks, dim=1).nonzero().tolist():
            found[row].append(ids[column])
        return dict(found)

    @property
    def unsettled_mask(self) -> Tensor:
        """`unsettled` as a ``[batch]`` mask."""
        none = self.log_lower.new_zeros(len(self.log_lower), dtype=torch.bool)
        return torch.cat([none, *self._unsettled]).view(-1, len(none)).any(dim=0)

    @property
    def broken_mask(self) -> Tensor:
        """``[batch, constraints]``, whether each of `RuleBase.prohibitions` could not be kept."""
        mask = self.log_lower.new_zeros(len(self.log_lower), len(self._base.prohibitions), dtype=torch.bool)
        return mask if self._broken is None else mask.index_copy(1, *self._broken)

    def _split_bounds(self, values: Tensor) -> tuple[Tensor, Tensor]:
        if not self.bounded:
            return values, values
        lower, upper = values.tensor_split(2)
        return lower, upper


def reported_confidence(lower: Tensor, upper: Tensor) -> Tensor:
    """Reduce bounds to one number: the lower bound if the two agree or it is at least 0.5, and otherwise NaN."""
    # The margins make both comparisons agree with the values as they are shown, to six digits.
    undetermined = (upper - lower > 1e-6) & (lower < 0.5 - 5e-7)
    return lower.masked_fill(undetermined, torch.nan)


def swap_bounds(table: Tensor) -> Tensor:
    """Exchange the lower and the upper bounds, which are the two halves of a ``[rows, 2·batch]`` table."""
    return table.roll(table.shape[1] // 2, dims=1)

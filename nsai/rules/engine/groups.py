"""Makes each exclusive group of input facts one choice."""

import torch
from torch import Tensor

from nsai.rules.engine.indices import Indices
from nsai.rules.language.rulebase import RuleBase

_ROUNDING = 1e-6  # a softmax in float32 adds up to 1 within this
_MOST_TOTAL = 1.05  # confidences that were rounded for a table may add up to a little more than 1


class InputGroups(Indices):
    """The exclusive groups whose facts are observed or perceived. At most one fact of a group holds in any world.

    Every tensor of values is ``[rows, facts]``. If it is ``bounded``, the first half of its rows has lower bounds, in
    which an unknown is false, and the second half has upper ones.
    """

    members: Tensor  # the positions of the groups' facts, one group after another
    owners: Tensor  # the group of each

    def __init__(self, base: RuleBase) -> None:
        super().__init__()
        groups = base.input_groups
        self.count = len(groups)
        self.hold(
            members=[fact for group in groups for fact in group],
            owners=[number for number, group in enumerate(groups) for _ in group],
        )

    def forward(self, inputs: Tensor, log_inputs: bool, bounded: bool) -> tuple[Tensor, Tensor]:
        """Scale down a group that adds up to more than 1, and give an unknown fact at most what its rivals leave.

        Returns:
            The new inputs, and ``[batch, groups]``: whether a group added up to clearly more than 1.
        """
        lower, *upper = inputs.index_select(1, self.members).tensor_split(1 + bounded)
        totals = self._totals(lower.exp() if log_inputs else lower)
        scales = totals.clamp_min(1).index_select(1, self.owners)
        rows = [lower - scales.log() if log_inputs else lower / scales]
        if bounded:
            rest = _log_rest(totals).index_select(1, self.owners)
            rows.append(rows[0].where(upper[0] == lower, rest if log_inputs else rest.exp()))
        return inputs.index_copy(1, self.members, torch.cat(rows)), totals > _MOST_TOTAL

    def sources(self, log_values: Tensor, bounded: bool) -> Tensor:
        """Compute the logarithms of what each group's known facts leave, and of whether each of its facts is unknown.

        Returns:
            ``[rows, groups + members]``, in which both bounds are the same.
        """
        halves = log_values.index_select(1, self.members).tensor_split(1 + bounded)
        is_unknown = (halves[-1] > halves[0]).to(log_values.dtype)
        return torch.cat([_log_rest(self._totals(halves[0].exp())), is_unknown.log()], dim=1).repeat(len(halves), 1)

    def _totals(self, confidences: Tensor) -> Tensor:
        return confidences.new_zeros(len(confidences), self.count).index_add(1, self.owners, confidences)


def _log_rest(totals: Tensor) -> Tensor:
    rest = 1 - totals
    return rest.clamp_min(_ROUNDING).log().masked_fill(rest < _ROUNDING, -torch.inf)

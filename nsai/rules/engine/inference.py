"""The result of a call to the rule engine, and helpers for its lower and upper bounds."""

import functools

import torch
from torch import Tensor


class Inference:
    """Holds every fact's confidence as a lower and an upper bound, which differ only where an unknown input matters.

    Args:
        log_values: ``[batch, facts]`` log-confidences. If ``bounded``, it is ``[2·batch, facts]``, with all lower
            bounds first, and the next arguments have that doubled batch too.
        log_rule_values: The ``[rules, batch]`` log-values of each layer's rules, in the order of evaluation.
        firing_order: For each rule of the file, its place in that order. A rule that is not evaluated, because it
            concludes an observed fact, has the place after the last.
        bounded: Whether the inputs could have unknowns.
        unsettled: For each cycle that was cut off, a ``[batch]`` mask of the cases that were still changing.

    Attributes:
        log_lower: ``[batch, facts]``, the logarithms of the lower bounds, with gradients.
        log_upper: Those of the upper bounds. It is the same tensor as ``log_lower``, unless ``bounded``.
        bounded: Whether the two bounds can differ.
        converged: Whether every cycle reached its fixed point within ``max_steps``.
    """

    def __init__(
        self,
        log_values: Tensor,
        log_rule_values: list[Tensor],
        firing_order: Tensor,
        bounded: bool,
        unsettled: list[Tensor],
    ) -> None:
        self.bounded = bounded
        self.converged = not unsettled
        self.log_lower, self.log_upper = self._split_bounds(log_values)
        self._log_rule_values = log_rule_values
        self._firing_order = firing_order
        self._unsettled = unsettled
        self._evaluated_rows = len(log_values)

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
        not_evaluated = self.log_lower.new_full((1, self._evaluated_rows), -torch.inf)
        log_values = torch.cat([*self._log_rule_values, not_evaluated]).index_select(0, self._firing_order)
        return self._split_bounds(log_values.exp().T)

    @functools.cached_property
    def unsettled(self) -> frozenset[int]:
        """The rows of the batch in which a cycle was cut off before it reached its fixed point."""
        batch_size = len(self.log_lower)  # an upper bound is this far behind its lower bound
        return frozenset(row % batch_size for mask in self._unsettled for row in mask.nonzero().view(-1).tolist())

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

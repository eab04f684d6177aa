"""Probabilities, decisions and likelihoods for a list of facts, some of which form exclusive groups."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.rules.engine.connectives import log_not
from nsai.rules.engine.indices import Indices
from nsai.rules.engine.inference import Inference
from nsai.rules.language.rulebase import RuleBase

IMPOSSIBLE = -1e4  # a finite stand-in for the log of 0


def log_middle(inference: Inference) -> Tensor:
    """Compute the ``[cases, facts]`` logarithm of the mean of each fact's lower and upper bound."""
    if not inference.bounded:
        return inference.log_lower
    # The clamp keeps the gradient of `logsumexp` finite where both bounds are -inf.
    log_bounds = torch.stack([inference.log_lower, inference.log_upper]).clamp_min(2 * IMPOSSIBLE)
    return (log_bounds.logsumexp(0) - math.log(2)).clamp_max(0)


class Choices(Indices):
    """Treats a list of facts as the outputs of a classifier, with one column of scores (logits) per fact.

    The facts of an exclusive group share a softmax. Any other fact stands alone, and has a sigmoid of its own.

    Args:
        base: The rule base, which defines the groups.
        ids: The fact of each column. A group must be there in full or not at all.

    Attributes:
        facts: ``[ids]``, each column's position among the facts of the rule base.
        alone: ``[ids]``, whether a column is in no exclusive group.
        grouped: The columns of all groups, one group after another.
        is_one_group: Whether all columns are in the same group, as the classes of an ordinary classifier are.
    """

    facts: Tensor
    alone: Tensor
    grouped: Tensor

    def __init__(self, base: RuleBase, ids: Sequence[str]) -> None:
        super().__init__()
        self.ids = list(ids)
        column_of = {name: column for column, name in enumerate(ids)}
        groups = [[column_of[name] for name in group.facts] for group in base.exclusive if group.facts[0] in column_of]
        self._group_sizes = [len(group) for group in groups]
        self.is_one_group = self._group_sizes == [len(ids)]
        self.hold(facts=[base.index[name] for name in ids], grouped=[column for group in groups for column in group])
        self.hold(alone=torch.ones(len(ids), dtype=torch.bool).index_fill(0, self.grouped, False))

    @property
    def groups(self) -> Sequence[Tensor]:
        """The columns of each exclusive group, as one index tensor per group."""
        return self.grouped.split_with_sizes(self._group_sizes) if self._group_sizes else ()

    def of(self, values: Tensor) -> Tensor:
        """Select the ``[cases, ids]`` columns of these facts from ``[cases, facts]`` values."""
        return values.index_select(1, self.facts)

    def scores_in(self, inference: Inference) -> Tensor:
        """Compute the ``[cases, ids]`` scores whose `log_probs` are the confidences that the engine gave."""
        log_p = self.of(log_middle(inference)).clamp_min(IMPOSSIBLE)
        return log_p - log_not(log_p).clamp_min(IMPOSSIBLE) * self.alone

    def log_probs(self, scores: Tensor) -> Tensor:
        """Turn ``[..., ids]`` scores into log-probabilities: a log-softmax in each group, and else a log-sigmoid."""
        if self.is_one_group:
            return scores.log_softmax(-1)
        log_probs = F.logsigmoid(scores)
        for group in self.groups:
            log_probs = log_probs.index_copy(-1, group, scores.index_select(-1, group).log_softmax(-1))
        return log_probs

    def decide(self, scores: Tensor) -> Tensor:
        """Turn ``[..., ids]`` scores into booleans: the highest of each group holds, and any other from 0 up."""
        holds = scores >= 0
        for group in self.groups:
            holds[..., group] = F.one_hot(scores[..., group].argmax(-1), len(group)).bool()
        return holds

    def log_likelihood(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Compute ``Σ y·log p + (1 − y)·log(1 − p)`` over the columns that have a label y.

        In a group with any label above 0, the second term is dropped, which leaves the usual categorical likelihood.
        It stays where a group's labels only rule classes out.

        Args:
            scores: ``[..., ids]`` logits.
            labels: ``[..., ids]`` confidences in [0, 1], with NaN where there is no label.

        Returns:
            ``[...]``, which is 0 for a case with no label.
        """
        log_probs = self.log_probs(scores)
        positive = labels.nan_to_num(0)
        negative = (1 - labels).nan_to_num_(0)
        log_not_probs = F.logsigmoid(-scores)
        groups = self.groups
        if groups:
            log_not_probs = log_not_probs.where(self.alone, log_not(log_probs).clamp_min(IMPOSSIBLE))
        for group in groups:
            no_class_is_named = positive[..., group].sum(-1, keepdim=True) == 0
            negative[..., group] *= no_class_is_named
        return (positive * log_probs).addcmul(negative, log_not_probs).sum(-1)

"""A list of facts to decide on, of which some form exclusive groups and the rest stand alone."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from nsai.rules.engine.connectives import log_not
from nsai.rules.engine.indices import Indices
from nsai.rules.language.rulebase import RuleBase

IMPOSSIBLE = -1e4  # a finite stand-in for the log of 0


class Choices(Indices):
    """Tensors are ``[..., ids]``.

    Attributes:
        facts: Each id's position in the rule base.
        alone: Whether a column is in no exclusive group.
        is_one_group: Whether all are in the same one, as classes are.
    """

    facts: Tensor
    alone: Tensor
    grouped: Tensor

    def __init__(self, base: RuleBase, ids: Sequence[str]) -> None:
        super().__init__()
        self.ids = list(ids)
        column = {name: number for number, name in enumerate(ids)}
        groups = [[column[name] for name in group.facts] for group in base.exclusive if group.facts[0] in column]
        self._sizes = list(map(len, groups))
        self.is_one_group = self._sizes == [len(ids)]
        self.hold(facts=[base.index[name] for name in ids], grouped=[number for group in groups for number in group])
        self.register_buffer("alone", torch.ones(len(ids), dtype=torch.bool).index_fill(0, self.grouped, False), False)

    @property
    def groups(self) -> Sequence[Tensor]:
        """The columns of each exclusive group."""
        return self.grouped.split_with_sizes(self._sizes) if self._sizes else ()

    def of(self, values: Tensor) -> Tensor:
        """From ``[cases, facts]``."""
        return values.index_select(1, self.facts)

    def log_probs(self, scores: Tensor) -> Tensor:
        if self.is_one_group:
            return scores.log_softmax(-1)
        log_probs = F.logsigmoid(scores)
        for group in self.groups:
            log_probs = log_probs.index_copy(-1, group, scores.index_select(-1, group).log_softmax(-1))
        return log_probs

    def decide(self, scores: Tensor) -> Tensor:
        holds = scores >= 0
        for group in self.groups:
            holds[..., group] = F.one_hot(scores[..., group].argmax(-1), len(group)).bool()
        return holds

    def log_likelihood(self, scores: Tensor, labels: Tensor) -> Tensor:
        """``[...]``, of confidences as labels, with NaN for none."""
        log_probs, wanted = self.log_probs(scores), labels.nan_to_num(0)
        against = (1 - labels).nan_to_num_(0)
        log_not_probs = F.logsigmoid(-scores)
        if groups := self.groups:
            log_not_probs = log_not_probs.where(self.alone, log_not(log_probs).clamp_min(IMPOSSIBLE))
        for group in groups:  # naming the class says all; its rivals would count it again
            against[..., group] *= wanted[..., group].sum(-1, keepdim=True) == 0
        return (wanted * log_probs).addcmul(against, log_not_probs).sum(-1)

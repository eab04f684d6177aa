"""Refuses labels of one class only, which a model satisfies by giving every case the same answer."""

import logging

from torch import Tensor

from nsai.errors import UserError
from nsai.rules.language.rulebase import RuleBase

log = logging.getLogger(__name__)


def require_both_classes(rules: RuleBase, labels: Tensor) -> None:
    """Check that the training labels give each labelled fact a reason to differ from case to case.

    A fact with labels of one class has that reason if it leads to a fact with labels of both. A fact that is false
    wherever it is labelled may just be rare, so it passes with a warning as long as some other fact has both.

    Args:
        rules: The rules, whose facts are the columns.
        labels: ``[cases, facts]``, with NaN where there is none. Each fact's lowest and highest label are enough.

    Raises:
        UserError: If training would make a fact always true, or would have nothing to tell apart.
    """
    ever_true, ever_false = (labels > 0).any(dim=0), (labels < 1).any(dim=0)
    has_both = ever_true & ever_false
    for group in _groups(rules):  # a label for one class speaks against its rivals
        has_both[group] |= ever_true[group].sum() > 1
    varied = _with_all_they_need(rules, _positions(has_both))
    always_true = [fact for fact in _positions(ever_true) if fact not in varied]
    always_false = [fact for fact in _positions(ever_false) if fact not in varied]
    if always_true or (always_false and not varied):
        fact = (always_true or always_false)[0]
        given, lacking = ("true", "negative") if always_true else ("false", "positive")
        raise UserError(
            f"{rules.facts[fact].id!r} has no {lacking} label: all of its "
            f"training labels are {given}, so the model would learn to say {given} for every case. An empty cell is "
            f"unlabelled, not false. Label some {lacking} cases too, or remove the labels that it has."
        )
    if always_false:
        names = ", ".join(repr(rules.facts[fact].id) for fact in always_false)
        log.warning(f"There is no positive label for {names}, so training can only learn when that does not hold.")


def _positions(mask: Tensor) -> list[int]:
    return mask.nonzero().view(-1).tolist()


def _groups(rules: RuleBase) -> list[list[int]]:
    return [[rules.index[name] for name in group.facts] for group in rules.exclusive]


def _with_all_they_need(rules: RuleBase, facts: list[int]) -> set[int]:
    """Add every fact that these depend on, through rules or as rival classes."""
    rivals = {fact: group for group in _groups(rules) for fact in group}
    found, waiting = set(facts), list(facts)
    while waiting:
        fact = waiting.pop()
        new = {*rules.needs(fact), *rivals.get(fact, ())} - found
        found |= new
        waiting += new
    return found

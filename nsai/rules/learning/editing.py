"""Carries learned weights and strengths over to an edited rule file."""

from nsai.rules.language.rulebase import RuleBase
from nsai.rules.language.schema import Rule


def carried_over(edited: RuleBase, written: RuleBase, learned: RuleBase) -> RuleBase:
    """Give each rule that an edit left alone its learned values. A new or changed rule stays as the edit has it.

    Rules are matched by id. Reordering facts, rules or premises, or changing a ``name``, does not count as a change.

    Args:
        edited: The new rule file.
        written: The rule file that the model was trained with.
        learned: The same rules as ``written``, with their trained weights and strengths.

    Returns:
        A copy of ``edited`` with the learned values filled in.
    """
    written_meanings = {rule.id: _meaning(rule) for rule in written.rules}
    learned_rules = {rule.id: rule for rule in learned.rules}
    rules = []
    for rule in edited.rules:
        unchanged = written_meanings.get(rule.id) == _meaning(rule)
        rules.append(_with_values_of(learned_rules[rule.id], rule) if unchanged else rule)
    return edited.with_rules(rules)


def _with_values_of(learned: Rule, rule: Rule) -> Rule:
    """Copy the learned weight and strengths into ``rule``, whose premises may be in another order."""
    strengths = None
    if learned.strengths:
        strength_of = dict(zip(learned.literals, learned.strengths, strict=True))
        strengths = [strength_of[premise] for premise in rule.literals]
    return rule.model_copy(update={"weight": learned.weight, "strengths": strengths})


def _meaning(rule: Rule) -> tuple[object, ...]:
    """Collect all that affects a rule's value, in a form that does not depend on the order of its premises."""
    premises = sorted(zip(rule.literals, rule.premise_strengths, strict=True))
    return premises, rule.conclusion, rule.weight, rule.needed, rule.hard

"""Carrying what was learned over to an edited rule file."""

from nsai.rules.language.rulebase import RuleBase
from nsai.rules.language.schema import Rule


def carried_over(edited: RuleBase, written: RuleBase, learned: RuleBase) -> RuleBase:
    """A rule that the edit left alone keeps its learned values. Any other counts as the edited file has it.

    Rules are matched by id. Reordering facts, rules or premises, or changing a name, is no edit.
    """
    before = {rule.id: (_meaning(rule), trained) for rule, trained in zip(written.rules, learned.rules, strict=True)}
    rules = []
    for rule in edited.rules:
        meaning, trained = before.get(rule.id, (None, rule))
        if meaning == _meaning(rule):
            strengths = dict(zip(trained.literals, trained.strengths or (), strict=False))
            own = [strengths[premise] for premise in rule.literals] if strengths else None
            rule = rule.model_copy(update={"weight": trained.weight, "strengths": own})
        rules.append(rule)
    return edited.with_rules(rules)


def _meaning(rule: Rule) -> tuple[object, ...]:
    premises = sorted(zip(rule.literals, rule.strengths or [1.0] * len(rule.premises), strict=True))
    return premises, rule.conclusion, rule.weight, rule.needed, rule.hard

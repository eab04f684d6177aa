"""Measures how each rule does by itself, as the expert wrote it."""

from typing import Any

import torch
from torch import Tensor

from nsai.rules.engine.inference import Inference
from nsai.rules.language.rulebase import RuleBase

_RULES_PRINTED = 12


def rule_counts(base: RuleBase, inference: Inference, labels: Tensor) -> Tensor:
    """Count how each rule did on one batch. A rule fires where its value is above half of its weight.

    Args:
        base: The rules.
        inference: The output of an engine with those rules.
        labels: ``[cases, facts]``, with NaN where there is none.

    Returns:
        ``[5, rules]`` counts, which can be summed over batches. They are of the cases, the firings, the firings whose
        conclusion has a label, those whose label is true, and the firings where a rule for a rival class fired too.
    """
    weights = labels.new_tensor([rule.weight for rule in base.rules])
    conclusions = torch.tensor(
        [base.index[rule.conclusion] for rule in base.rules], device=labels.device, dtype=torch.long
    )
    lower_firing, _ = inference.firing
    fired = lower_firing > weights / 2  # [cases, rules]

    # These two are [cases, facts]: whether any rule fired for a fact, and for how many of its rivals one did.
    concluded = torch.zeros_like(labels).index_add(1, conclusions, fired.to(labels.dtype)).clamp_max(1)
    rivals_concluded = torch.zeros_like(concluded)
    for group in base.exclusive:
        facts = [base.index[name] for name in group.facts]
        rivals_concluded[:, facts] = concluded[:, facts].sum(dim=1, keepdim=True) - concluded[:, facts]

    rule_labels = labels[:, conclusions]
    labelled = fired & ~rule_labels.isnan()
    right = fired & (rule_labels >= 0.5)
    contested = fired & (rivals_concluded[:, conclusions] > 0)
    return torch.stack([torch.ones_like(fired), fired, labelled, right, contested]).sum(dim=1)


def rule_report(base: RuleBase, counts: Tensor) -> list[dict[str, Any]]:
    """Turn the summed `rule_counts` into one record per rule, ready for JSON.

    ``coverage`` is the share of all cases in which the rule fired. ``precision`` is the share of its labelled firings
    that were right. ``conflicts`` is the share of its firings in which a rule for a rival class fired too. A share of
    nothing is ``None``. After each share stands the count that it is a share of.
    """
    return [
        {
            "rule": rule.id,
            "conclusion": rule.conclusion,
            "coverage": fired / cases,
            "cases": cases,
            "precision": right / labelled if labelled else None,
            "labelled_firings": labelled,
            "conflicts": contested / fired if fired else None,
            "firings": fired,
        }
        for rule, (cases, fired, labelled, right, contested) in zip(base.rules, counts.T.tolist(), strict=True)
        if not base.binds_perception(rule)  # a constraint, which does not fire
    ]


def report_table(report: list[dict[str, Any]]) -> str:
    """Lay out the records of the rules that fire most, with each share followed by its count."""
    lines = [f"  {'rule':<24}{'coverage':>18}{'precision':>18}{'conflicts':>18}"]
    for row in sorted(report, key=lambda row: -row["coverage"])[:_RULES_PRINTED]:
        coverage, precision, conflicts = (
            "-" if row[share] is None else f"{row[share]:.1%} of {row[count]}"
            for share, count in [("coverage", "cases"), ("precision", "labelled_firings"), ("conflicts", "firings")]
        )
        lines.append(f"  {row['rule']:<24.24}{coverage:>18}{precision:>18}{conflicts:>18}")
    return "\n".join(lines)

"""How each rule does by itself, as the expert wrote it."""

from typing import Any

import torch
from torch import Tensor

from nsai.rules.engine.inference import Inference
from nsai.rules.language.rulebase import RuleBase


def rule_counts(base: RuleBase, inference: Inference, labels: Tensor) -> Tensor:
    """``[5, rules]``, which add up across batches: cases, firings, labelled firings, right ones, contested ones."""
    weights = labels.new_tensor([rule.weight for rule in base.rules])
    concluded = torch.tensor(
        [base.index[rule.conclusion] for rule in base.rules], device=labels.device, dtype=torch.long
    )
    fired = inference.firing[0] > weights / 2
    claimed = torch.zeros_like(labels).index_add(1, concluded, fired.to(labels.dtype)).clamp_max(1)
    rivals = torch.zeros_like(claimed)
    for group in ([base.index[name] for name in group.facts] for group in base.exclusive):
        rivals[:, group] = claimed[:, group].sum(dim=1, keepdim=True) - claimed[:, group]
    own = labels[:, concluded]
    events = [
        torch.ones_like(fired),
        fired,
        fired & ~own.isnan(),
        fired & (own >= 0.5),
        fired & (rivals[:, concluded] > 0),
    ]
    return torch.stack(events).sum(dim=1)


def rule_report(base: RuleBase, counts: Tensor) -> list[dict[str, Any]]:
    """Coverage is of all cases, precision of labelled firings, and conflicts of firings that a rival class contests."""
    return [
        {
            "rule": rule.id,
            "conclusion": rule.conclusion,
            "coverage": fired / cases,
            "precision": right / labelled if labelled else None,
            "labelled_firings": labelled,
            "conflicts": contested / fired if fired else None,
        }
        for rule, (cases, fired, labelled, right, contested) in zip(base.rules, counts.T.tolist(), strict=True)
    ]

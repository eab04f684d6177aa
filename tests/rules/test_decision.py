import math

import pytest
import torch

from nsai.rules import load_rules
from nsai.rules.engine import RuleEngine
from nsai.rules.learning.audit import rule_counts, rule_report
from nsai.rules.learning.calibration import calibrated_offsets
from nsai.rules.learning.decision import Decision

BASE = load_rules(
    {
        "facts": ["x", "y", "z", "A", "B", "firm", "mixed"],
        "rules": [
            {"id": "a", "premises": ["x"], "conclusion": "A", "hard": True},
            {"id": "b", "premises": ["y"], "conclusion": "B", "weight": 0.8},
            {"id": "firm", "premises": ["x"], "conclusion": "firm", "hard": True},
            {"id": "mixed1", "premises": ["z"], "conclusion": "mixed", "hard": True},
            {"id": "mixed2", "premises": ["y"], "conclusion": "mixed", "weight": 0.6},
        ],
        "exclusive": [{"id": "class", "facts": ["A", "B"]}],
    }
)
IDS = ["A", "B", "firm", "mixed"]


def infer(*rows):
    return RuleEngine(BASE)(torch.tensor([[*row, 0, 0, 0, 0.0] for row in rows]))


def verdict(row, residuals=None):
    decision = Decision(BASE, IDS, residual=residuals is not None, leak=0.05)
    return decision.verdict(infer(row), torch.tensor([residuals or [0.0] * 4]))


def holding(found):
    return [name for name, holds in zip(IDS, found["holds"][0], strict=True) if holds]


def test_with_no_residual_the_rules_decide():
    assert verdict([0, 1, 0])["confidences"][0].tolist() == pytest.approx([0, 1, 0, 0.6])
    assert holding(verdict([0, 0, 0])) == []


def test_the_network_outweighs_soft_rules_and_never_hard_ones():
    assert holding(verdict([0, 1, 0], [50.0, -50, 50, -50])) == ["A"]
    assert holding(verdict([1, 1, 1], [-50.0, 50, -50, -50])) == ["A", "firm", "mixed"]


def test_a_decision_is_undetermined_only_if_an_unknown_could_turn_it():
    assert verdict([math.nan, 1, 0])["undetermined"][0].tolist() == [True, True, True, False]
    assert verdict([1, math.nan, 0])["undetermined"][0].tolist() == [False, False, False, True]


def test_hard_rules_for_rival_classes_leave_the_case_undetermined():
    base = BASE.with_rules([rule.model_copy(update={"hard": True}) for rule in BASE.rules])
    found = Decision(base, IDS, residual=False, leak=0.05).verdict(
        RuleEngine(base)(torch.tensor([[1.0, 1, 0, 0, 0, 0, 0]])), 0.0
    )
    assert (found["holds"][0, :2].tolist(), found["undetermined"][0, :2].tolist()) == ([False] * 2, [True] * 2)


def test_a_threshold_moves_on_clear_evidence_only():
    decision = Decision(BASE, IDS, residual=True, leak=0.05)

    def offsets(copies):
        scores = torch.tensor([[0.0, 0.6, -1, -0.9], [0, 3, -1, -3]]).repeat(copies, 1)
        return calibrated_offsets(
            decision, scores, torch.tensor([[1.0, 0, 1, 1], [0, 1, 1, 0]]).repeat(copies, 1)
        ).tolist()

    assert offsets(2) == [0, 0, 0, 0]
    assert offsets(30) == [0.75, 0, 0, 1]


def test_coverage_precision_and_conflicts():
    labels = torch.full((4, 7), math.nan)
    labels[:3, 4] = torch.tensor([0.0, 1, 1])
    report = rule_report(BASE, rule_counts(BASE, infer([1, 1, 0], [0, 1, 0], [0, 0, 0], [0, 1, 0]), labels))
    assert [report[1][key] for key in ("coverage", "precision", "conflicts")] == pytest.approx([3 / 4, 1 / 2, 1 / 3])
    assert [report[0][key] for key in ("coverage", "precision", "conflicts")] == [1 / 4, None, 1]

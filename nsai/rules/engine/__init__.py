"""The differentiable rule engine, which compiles a rule base into a circuit and evaluates it in log space."""

from nsai.rules.engine.inference import Inference
from nsai.rules.engine.rule_engine import RuleEngine

__all__ = ["Inference", "RuleEngine"]

"""The rule engine in plain torch. Reading and checking rule files needs no torch, so this imports none.

The engine is `nsai.rules.engine.RuleEngine`.
"""

from nsai.rules.language.files import load_rules
from nsai.rules.language.rulebase import RuleBase

__all__ = ["RuleBase", "load_rules"]

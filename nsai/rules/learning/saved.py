"""The rules that a checkpoint holds."""

import json
from collections.abc import Mapping
from typing import Any

from nsai.io.checkpoints import KEY
from nsai.rules.engine import RuleEngine
from nsai.rules.language.files import load_rules
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.settings import Learning

LOGITS = "model.engine.weights.logits"


def written_rules(checkpoint: Mapping[str, Any]) -> RuleBase:
    """Return the rules as the expert wrote them."""
    return load_rules(json.loads(checkpoint[KEY]["rules"]))


def learned_rules(checkpoint: Mapping[str, Any], written: RuleBase) -> RuleBase:
    """Return the rules with the trained weights and strengths in place of the written ones."""
    learning = checkpoint[KEY]["learning"]
    weights = RuleEngine(written, learning=learning and Learning(**learning)).weights
    weights.load_state_dict({"logits": checkpoint["state_dict"][LOGITS]})
    return weights.exported()

"""The differentiable rule engine. It evaluates independent premises by a circuit, and the rest by `nsai.logic`.

- `rule_engine` has `RuleEngine`, the ``nn.Module`` that callers use, and `inference` has the `Inference` it returns.
- `weights` holds the rules' weights and the premises' strengths, which are the engine's only parameters.
- `circuit` compiles the rules into layers of `gates`, once per device. A gate applies one of the `connectives`, such
  as the noisy-OR, to many rules at once.
- `circuit_pass` runs those layers on one batch, forward and backward, and iterates each cycle to its fixed point.
- `grading` tells which inputs are uncertain, and `tangles` finds the facts on which the circuit is then not exact.
- `translation` turns those into a ground program, `plan` compiles or samples it, and `queries` connects it to tensors.
- `groups` makes an exclusive group of inputs one choice.
- `sigmoid_match` is the source article's update, which takes the circuit's place under ``Semantics("sigmoid")``.
- `indices` has the helpers for constant index tensors that the others share.
"""

from nsai.rules.engine.inference import Inference
from nsai.rules.engine.rule_engine import RuleEngine

__all__ = ["Inference", "RuleEngine"]

"""Callbacks. Each reads the model through a Protocol, and never writes to it."""

from nsai.callbacks.abduction_inspector import AbductionInspector
from nsai.callbacks.checkpoints import RunCheckpoints, SafeCheckpointIO
from nsai.callbacks.fewshot_inspector import FewShotInspector
from nsai.callbacks.loss import DivergenceCheck, LossLogger
from nsai.callbacks.predictions import PredictionWriter
from nsai.callbacks.proof_inspector import ProofInspector
from nsai.callbacks.proof_writer import ProofWriter
from nsai.callbacks.pseudo_labels import EmaPseudoLabels
from nsai.callbacks.ranks import in_input_order
from nsai.callbacks.rule_inspector import RuleInspector
from nsai.callbacks.shortcut_check import ShortcutCheck
from nsai.callbacks.stages import TrainingStages

__all__ = [
    "AbductionInspector",
    "DivergenceCheck",
    "EmaPseudoLabels",
    "FewShotInspector",
    "LossLogger",
    "PredictionWriter",
    "ProofInspector",
    "ProofWriter",
    "RuleInspector",
    "RunCheckpoints",
    "SafeCheckpointIO",
    "ShortcutCheck",
    "TrainingStages",
    "in_input_order",
]

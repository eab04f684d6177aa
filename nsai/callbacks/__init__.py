"""Callbacks. Each sees the model only through a Protocol."""

from nsai.callbacks.abduction_inspector import AbductionInspector
from nsai.callbacks.checkpoints import RunCheckpoints
from nsai.callbacks.predictions import PredictionWriter
from nsai.callbacks.pseudo_labels import EmaPseudoLabels
from nsai.callbacks.shortcut_check import ShortcutCheck

__all__ = ["AbductionInspector", "EmaPseudoLabels", "PredictionWriter", "RunCheckpoints", "ShortcutCheck"]

"""Abductive learning in plain torch: knowledge bases, their compilation, and batched inference."""

from nsai.abduction.composition import AllOf, FirstOf
from nsai.abduction.examples import Batch, Examples
from nsai.abduction.inference import Abduction
from nsai.abduction.knowledge import Emit, KnowledgeBase, StepwiseKnowledgeBase
from nsai.abduction.outputs import Evaluation, TrainingOutput
from nsai.abduction.programs import ProgramKnowledge
from nsai.abduction.reader import SymbolReader
from nsai.abduction.reasoner import Reasoner, SearchLimits
from nsai.abduction.spec import AbductionSpec
from nsai.abduction.teacher import Teacher

__all__ = [
    "Abduction",
    "AbductionSpec",
    "AllOf",
    "Batch",
    "Emit",
    "Evaluation",
    "Examples",
    "FirstOf",
    "KnowledgeBase",
    "ProgramKnowledge",
    "Reasoner",
    "SearchLimits",
    "StepwiseKnowledgeBase",
    "SymbolReader",
    "Teacher",
    "TrainingOutput",
]

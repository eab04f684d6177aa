"""The LightningModules, one for each method. They only wire a method's core to Lightning."""

from nsai.lit_models.abductive import AbductiveLearner
from nsai.lit_models.base import Learner
from nsai.lit_models.maml import MamlLearner
from nsai.lit_models.program_learner import ProgramLearner
from nsai.lit_models.proof_helpers import RetrieverLearner, ScorerLearner
from nsai.lit_models.prototypical import PrototypeLearner
from nsai.lit_models.prover import Prover
from nsai.lit_models.rule_learner import RuleLearner

__all__ = [
    "AbductiveLearner",
    "Learner",
    "MamlLearner",
    "ProgramLearner",
    "PrototypeLearner",
    "Prover",
    "RetrieverLearner",
    "RuleLearner",
    "ScorerLearner",
]

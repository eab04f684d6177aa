"""One LightningModule a method."""

from nsai.lit_models.abductive import AbductiveLearner
from nsai.lit_models.base import Learner

__all__ = ["AbductiveLearner", "Learner"]

"""The DataModules: one for each benchmark, one for each kind of user data, and adapters for a user's Dataset."""

from nsai.datamodules.abduction.base import AbductionData
from nsai.datamodules.abduction.custom import AbductionFiles, AbductionTensors
from nsai.datamodules.abduction.digits import Checksums, DigitsSum, MnistAddition
from nsai.datamodules.abduction.formula import Formulas
from nsai.datamodules.abduction.hwf import HWF
from nsai.datamodules.augmentation import Augmentation
from nsai.datamodules.base import Data
from nsai.datamodules.datasets import Datasets, EpisodeDatasets
from nsai.datamodules.fewshot.base import FewShotData
from nsai.datamodules.fewshot.folder import ImageFolders
from nsai.datamodules.fewshot.miniimagenet import MiniImageNet
from nsai.datamodules.fewshot.omniglot import Omniglot
from nsai.datamodules.fewshot.tasksets import Tasksets
from nsai.datamodules.logic.base import ProgramData
from nsai.datamodules.logic.clutrr import Kinship
from nsai.datamodules.logic.custom import ProgramFiles
from nsai.datamodules.logic.digits import Reachability, Sudoku
from nsai.datamodules.proofs.base import ProofData
from nsai.datamodules.proofs.custom import ProofFiles
from nsai.datamodules.proofs.entailmentbank import EntailmentBank
from nsai.datamodules.rules.base import RuleData
from nsai.datamodules.rules.benchmarks import Maintenance, Splice, Trec, Triage
from nsai.datamodules.rules.custom import RuleTables

__all__ = [
    "HWF",
    "AbductionData",
    "AbductionFiles",
    "AbductionTensors",
    "Augmentation",
    "Checksums",
    "Data",
    "Datasets",
    "DigitsSum",
    "EntailmentBank",
    "EpisodeDatasets",
    "FewShotData",
    "Formulas",
    "ImageFolders",
    "Kinship",
    "Maintenance",
    "MiniImageNet",
    "MnistAddition",
    "Omniglot",
    "ProgramData",
    "ProgramFiles",
    "ProofData",
    "ProofFiles",
    "Reachability",
    "RuleData",
    "RuleTables",
    "Splice",
    "Sudoku",
    "Tasksets",
    "Trec",
    "Triage",
]

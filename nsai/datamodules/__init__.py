"""One DataModule a benchmark, and one for each kind of user data."""

from nsai.datamodules.abduction.base import AbductionData
from nsai.datamodules.abduction.custom import AbductionFiles, AbductionTensors
from nsai.datamodules.abduction.digits import Checksums, DigitsSum, MnistAddition
from nsai.datamodules.abduction.formula import Formulas
from nsai.datamodules.abduction.hwf import HWF
from nsai.datamodules.augmentation import Augmentation
from nsai.datamodules.base import Data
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
    "DigitsSum",
    "Formulas",
    "Maintenance",
    "MnistAddition",
    "RuleData",
    "RuleTables",
    "Splice",
    "Trec",
    "Triage",
]

"""ABLkit 1.0's side of the comparisons: its two kinds of knowledge base, and the settings of its own examples."""

import math

import torch
from ablkit.learning import BasicNN
from ablkit.reasoning import GroundKB, KBBase
from torch import nn

from nsai.abduction.tasks import Arithmetic

ARITHMETIC = Arithmetic()


class Sum(KBBase):
    def logic_forward(self, digits):
        return sum(digits)


class GroundSum(GroundKB):
    logic_forward = Sum.logic_forward


class Formula(KBBase):
    def logic_forward(self, formula):
        well_formed = all(isinstance(symbol, str) == slot % 2 for slot, symbol in enumerate(formula))
        return ARITHMETIC.deduce(formula) if well_formed else math.inf


class GroundFormula(GroundKB):
    def logic_forward(self, formula):
        value = Formula.logic_forward(self, formula)
        return None if value == math.inf else value  # leaves the 62 million ill-formed ones out of its table


def sum_learner(network: nn.Module, loops: int, segments: int) -> BasicNN:
    optimizer = torch.optim.RMSprop(network.parameters(), lr=3e-4, alpha=0.9)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 3e-4, pct_start=0.15, epochs=loops, steps_per_epoch=segments
    )
    return BasicNN(network, nn.CrossEntropyLoss(label_smoothing=0.2), optimizer, schedule, batch_size=32, num_epochs=1)


def formula_learner(network: nn.Module, loops: int, segments: int) -> BasicNN:
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
    return BasicNN(network, nn.CrossEntropyLoss(label_smoothing=0.2), optimizer, batch_size=128, num_epochs=3)

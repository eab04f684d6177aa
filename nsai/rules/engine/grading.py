"""Tells what kinds of input a batch has, which decides how much of a rule base has to be compiled.

Inputs come in a few *kinds*, such as conditions and columns. A kind is *graded* in a case if one of its inputs is
between 0 and 1 there. A *signature* is an integer with a bit for each graded kind, and one for unknown inputs. There
are few signatures, so a plan for each is affordable, and a case's own does not depend on the other cases.
"""

from collections.abc import Collection

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nsai.rules.engine.indices import Indices
from nsai.rules.language.rulebase import RuleBase

UNKNOWNS, _CONDITIONS, _COLUMNS, _GROUPS, _PERCEIVED = (1 << bit for bit in range(5))


class InputKinds(Indices):
    """The kind of each input fact.

    Args:
        base: The rules.
        perceived: The ids of facts that a network gives, besides those that the rule file says so of.

    Attributes:
        every: The signature in which all inputs are graded, and none is unknown.
    """

    inputs: Tensor  # the positions of the input facts

    def __init__(self, base: RuleBase, perceived: Collection[str]) -> None:
        super().__init__()
        kinds = {"derived": 0, "when": _CONDITIONS, "perception": _PERCEIVED}
        sources = ("perception" if fact.id in perceived else base.declared_source(fact) for fact in base.facts)
        self._kinds = np.array([kinds.get(source or "column", _COLUMNS) for source in sources], dtype=np.int64)
        for group in base.input_groups:
            self._kinds[group] = _PERCEIVED if (self._kinds[group] == _PERCEIVED).any() else _GROUPS
        self._inputs = np.flatnonzero(self._kinds)
        self._kinds = self._kinds[self._inputs]
        self.hold(inputs=torch.tensor(self._inputs))
        self.every = int(np.bitwise_or.reduce(self._kinds))

    def graded_facts(self, signature: int) -> list[int]:
        """List the inputs that can be between 0 and 1."""
        return self._inputs[self._kinds & signature != 0].tolist()

    def of_batch(self, inputs: Tensor, log_inputs: bool) -> int:
        """Return the signature that covers all cases of a batch. The host waits for the device."""
        return int(self._signatures(self._grades(inputs, log_inputs).sum(dim=0).cpu().numpy()))

    def of_cases(self, inputs: Tensor, log_inputs: bool) -> NDArray[np.int64]:
        """Return the ``[batch]`` signature of each case. The host waits for the device."""
        return self._signatures(self._grades(inputs, log_inputs).cpu().numpy())

    def of_mask(self, graded: NDArray[np.bool_]) -> int:
        """Return the signature for a ``[facts]`` mask. Groups count as graded, since they may be scaled down."""
        return int(self._signatures(graded[self._inputs])) | self.every & _GROUPS

    def _signatures(self, grades: NDArray[np.generic]) -> NDArray[np.int64]:
        graded = np.bitwise_or.reduce(self._kinds * (grades != 0), axis=-1)
        return graded | self.every & _PERCEIVED

    def _grades(self, values: Tensor, log_inputs: bool) -> Tensor:
        """Select the inputs, and map false and true to 0, and all else to values of one sign."""
        inputs = values.detach().index_select(1, self.inputs)
        return inputs.nan_to_num_(0, neginf=0) if log_inputs else inputs.frac_()

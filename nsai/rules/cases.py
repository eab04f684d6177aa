"""Cases as tensors: a whole split or one batch, and what the learner's steps make of them."""

import math
from typing import NamedTuple, Self, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nsai.rules.engine.inference import Inference
from nsai.transfer import tensor_fields_on


class Cases(NamedTuple):
    """The cases of a whole split or of one batch. The columns of its tensors follow the facts of the rule file."""

    ids: Tensor  # [cases], each one's position in its split
    observed: Tensor  # [cases, facts], confidences from the table; NaN is unknown
    labels: Tensor  # [cases, facts], NaN where there is none
    inputs: Tensor | list[str] | None  # what perception takes: feature rows, images or texts
    names: list[str | int]  # the user's own ids
    cells: dict[str, list[str]]  # the text of each column that the rules read
    unknowns: bool | None = None  # whether any observed fact is unknown, noted before they left the host
    graded: NDArray[np.bool_] | None = None  # [facts], likewise, those observed anywhere between 0 and 1

    @classmethod
    def of(cls, observed: Tensor, inputs: Tensor | list[str] | None = None) -> Self:
        """Make unlabelled cases from ``[cases, facts]`` confidences and any inputs for the network."""
        ids = torch.arange(len(observed), device=observed.device)
        return cls(ids, observed, torch.full_like(observed, torch.nan), inputs, list(range(1, len(ids) + 1)), {})

    @property
    def labelled(self) -> Tensor:
        """``[cases]``, whether each case has any label."""
        return ~self.labels.isnan().all(dim=1)

    def select(self, ids: Tensor) -> Self:
        """Return the cases at these positions."""
        rows, inputs = ids.tolist(), self.inputs
        if isinstance(inputs, Tensor):
            inputs = inputs.index_select(0, ids)
        elif inputs is not None:
            inputs = [inputs[row] for row in rows]
        return type(self)(
            ids=ids,
            observed=self.observed.index_select(0, ids),
            labels=self.labels.index_select(0, ids),
            inputs=inputs,
            names=[self.names[row] for row in rows],
            cells={name: [column[row] for row in rows] for name, column in self.cells.items()},
        )

    def to(self, device: torch.device) -> Self:
        """Move the tensors to a device. The facts are looked at first, so that no step has to wait for the device."""
        unknowns = math.isnan(self.observed.sum()) if self.unknowns is None else self.unknowns
        graded = (self.observed.detach().frac() > 0).any(dim=0).cpu().numpy() if self.graded is None else self.graded
        return self._replace(**tensor_fields_on(self, device), unknowns=unknowns, graded=graded)  # type: ignore[arg-type]


class Verdict(TypedDict):
    """The output of a validation or test step. Columns follow the model's ``conclusions``."""

    inference: Inference  # every fact's confidence and every rule's value
    residuals: Tensor  # [cases, conclusions], the network's part of the scores
    scores: Tensor  # [cases, conclusions], logits
    confidences: Tensor  # [cases, conclusions], after hard rules have had the last word
    holds: Tensor  # [cases, conclusions], the decisions
    undetermined: Tensor  # [cases, conclusions], whether a decision hangs on an empty cell


class TrainingOutput(TypedDict):
    """The output of a training step."""

    loss: Tensor
    inference: Inference | None  # None while perception is pretrained by itself

"""Cases as tensors: a whole split or one batch, and what the learner's steps make of them."""

import math
from typing import NamedTuple, Self, TypedDict

import torch
from torch import Tensor

from nsai.rules.engine.inference import Inference
from nsai.transfer import tensor_fields_on


class Cases(NamedTuple):
    ids: Tensor  # [cases], each one's position in its split
    observed: Tensor  # [cases, facts], confidences from the table; NaN is unknown
    labels: Tensor  # [cases, facts], NaN where there is none
    inputs: Tensor | list[str] | None  # what perception takes: feature rows, images or texts
    names: list[str | int]  # the user's own ids
    cells: dict[str, list[str]]  # the text of each column that the rules read
    unknowns: bool | None = None  # whether any observed fact is unknown, noted before they left the host

    @property
    def labelled(self) -> Tensor:
        return ~self.labels.isnan().all(dim=1)

    def select(self, ids: Tensor) -> Self:
        rows, inputs = ids.tolist(), self.inputs
        return type(self)(
            ids=ids,
            observed=self.observed.index_select(0, ids),
            labels=self.labels.index_select(0, ids),
            inputs=[inputs[row] for row in rows]
            if isinstance(inputs, list)
            else None
            if inputs is None
            else inputs.index_select(0, ids),
            names=[self.names[row] for row in rows],
            cells={name: [column[row] for row in rows] for name, column in self.cells.items()},
        )

    def to(self, device: torch.device) -> Self:
        unknowns = math.isnan(self.observed.sum()) if self.unknowns is None else self.unknowns
        return self._replace(**tensor_fields_on(self, device), unknowns=unknowns)  # type: ignore[arg-type]


class Verdict(TypedDict):
    """The output of a validation or test step. Columns follow the model's ``conclusions``."""

    inference: Inference  # every fact's confidence and every rule's value
    scores: Tensor  # [cases, conclusions], logits
    confidences: Tensor  # [cases, conclusions], after hard rules have had the last word
    holds: Tensor  # [cases, conclusions], the decisions
    undetermined: Tensor  # [cases, conclusions], whether a decision hangs on an empty cell


class TrainingOutput(TypedDict):
    loss: Tensor
    inference: Inference | None  # None while perception is pretrained by itself

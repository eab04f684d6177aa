"""The cases of a whole split, in memory that is in proportion to their table.

Conditions can make a thousand facts of ten columns. As float32, those would take a hundred times the size of the file.
"""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nsai.io.columns import Column, Values
from nsai.rules.cases import Cases
from nsai.rules.tables.features import Features

DENSE_VALUES = 2**23  # a split with no more numbers than this is unpacked once, and not for each training step

_PER_BYTE = 4
_SHIFTS = np.arange(_PER_BYTE, dtype=np.uint8) * 2
_UNKNOWN, _OTHER = 2, 3  # the codes beside 0 and 1
_UNPACKED = np.array([0, 1, np.nan, _OTHER], dtype=np.float32)[(np.arange(256)[:, None] >> _SHIFTS) & 3]  # [256, 4]


class PackedConfidences:
    """A ``[cases, facts]`` matrix with two bits for each value.

    Those hold 0, 1, unknown, or one further value such as a fact's ``initial``. A fact with more values than that has
    them from a column of confidences, and keeps them as float32.

    Args:
        columns: Each fact's position and its ``[cases]`` values. Only one is held at a time.
        shape: The numbers of cases and of facts.
        default: The value of the facts that have no column.

    Attributes:
        any_known: ``[cases]``, whether any of a case's columns has a value.
    """

    def __init__(self, columns: Iterable[tuple[int, Values]], shape: tuple[int, int], default: float) -> None:
        self.shape, self._default = shape, default
        self.any_known = np.zeros(shape[0], dtype=bool)
        self._extremes = np.full((2, shape[1]), default, dtype=np.float32)
        self._packed_facts: list[int] = []
        self._planes: list[NDArray[np.uint8]] = []  # each is [cases], and holds four facts
        self._others: list[float] = []
        self._dense: dict[int, NDArray[np.float32]] = {}
        for fact, values in columns:
            self._add(fact, values)

    def select(self, rows: NDArray[np.integer]) -> Tensor:
        """Return ``[rows, facts]``, as float32."""
        values = np.full((len(rows), self.shape[1]), self._default, dtype=np.float32)
        if self._planes:
            packed = np.stack([plane[rows] for plane in self._planes], axis=1)
            unpacked = _UNPACKED.take(packed, axis=0).reshape(len(rows), _PER_BYTE * len(self._planes))
            unpacked = unpacked[:, : len(self._others)]
            values[:, self._packed_facts] = np.where(unpacked == _OTHER, np.array(self._others, np.float32), unpacked)
        for fact, column in self._dense.items():
            values[:, fact] = column[rows]
        return torch.from_numpy(values)

    def extremes(self) -> Tensor:
        """Return ``[2, facts]``, each fact's lowest and highest value, which are NaN if it has none."""
        return torch.from_numpy(self._extremes)

    def _add(self, fact: int, values: Values) -> None:
        unknown = np.isnan(values)
        self.any_known |= ~unknown
        self._extremes[:, fact] = np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
        is_other = (values > 0) & (values < 1)
        others = values[is_other]
        if (others != others[:1]).any():
            self._dense[fact] = values.astype(np.float32)
            return
        codes = (values == 1) + unknown * np.uint8(_UNKNOWN) + is_other * np.uint8(_OTHER)
        place = len(self._packed_facts) % _PER_BYTE
        if place == 0:
            self._planes.append(np.zeros(len(values), dtype=np.uint8))
        self._planes[-1] |= codes << _SHIFTS[place]
        self._packed_facts.append(fact)
        self._others.append(others[0] if len(others) else 0)


@dataclass(frozen=True)
class StoredCases:
    """A whole split. Its fields are those of `Cases`, in their compact forms."""

    observed: PackedConfidences
    labels: PackedConfidences
    inputs: Features | Tensor | list[str] | None
    names: list[str | int]
    cells: Mapping[str, Column]

    def __len__(self) -> int:
        return len(self.names)

    @functools.cached_property
    def labelled(self) -> Tensor:
        """``[cases]``, whether each case has any label."""
        return torch.from_numpy(self.labels.any_known)

    def select(self, ids: Tensor) -> Cases:
        """Return the cases at these positions."""
        rows, positions = ids.numpy(), ids.tolist()
        inputs: Tensor | list[str] | None
        if isinstance(self.inputs, Features):
            inputs = self.inputs.select(rows)
        elif isinstance(self.inputs, Tensor):
            inputs = self.inputs.index_select(0, ids)
        else:
            inputs = self.inputs and [self.inputs[position] for position in positions]
        return Cases(
            ids=ids,
            observed=self.observed.select(rows),
            labels=self.labels.select(rows),
            inputs=inputs,
            names=[self.names[position] for position in positions],
            cells={name: column.text(rows) for name, column in self.cells.items()},
        )

    def for_training(self) -> "Cases | StoredCases":
        """Return the form that gives training batches fastest. They have no cells, which only explanations need."""
        bare = dataclasses.replace(self, cells={})
        width = 2 * self.observed.shape[1] + (self.inputs.width if isinstance(self.inputs, Features) else 0)
        if len(self) * width > DENSE_VALUES or isinstance(self.inputs, Tensor):  # images are not copied
            return bare
        return bare.select(torch.arange(len(self)))

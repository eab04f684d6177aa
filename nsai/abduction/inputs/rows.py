"""A user's examples one by one, and their packing into tensors."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nsai.abduction import Examples
from nsai.abduction.examples import ABSENT
from nsai.abduction.knowledge import Result, Symbol


class Row(NamedTuple):
    """One example, with its inputs read and its labels and result interpreted."""

    name: str | int
    inputs: list[Tensor | None]  # one per slot
    labels: list[int]  # one per slot: an index into the symbols, or ABSENT
    result: Result | None


def examples_of(rows: Iterable[Row], symbols: Sequence[Symbol]) -> Examples:
    """Pack rows into tensors. Their labels are indices into ``symbols``."""
    inputs: list[Tensor] = []
    places: dict[int, int] = {}  # an image that many rows name is one object, and is stored once

    def place(item: Tensor | None) -> int:
        if item is None:
            return ABSENT
        if places.setdefault(id(item), len(inputs)) == len(inputs):
            inputs.append(item)
        return places[id(item)]

    rows = list(rows)
    slots = padded([[place(item) for item in row.inputs] for row in rows])
    labels = padded([row.labels for row in rows])
    results, names = [row.result for row in rows], [row.name for row in rows]
    return Examples(torch.stack(inputs), slots, labels, labels, results, symbols, names)


def padded(rows: Sequence[list[int]]) -> Tensor:
    """Return rows of indices as one tensor, in which the shorter ones end in ``ABSENT``."""
    width = max(map(len, rows))
    return torch.tensor([row + [ABSENT] * (width - len(row)) for row in rows])

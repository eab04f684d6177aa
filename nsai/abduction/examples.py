"""A data set as resident tensors, and the batches cut from it."""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nsai.abduction.knowledge import Result, Symbol
from nsai.errors import require
from nsai.transfer import tensor_fields_on

ABSENT = -1
"""Stands for no input in ``Examples.slots``, and for no symbol in labels and readings."""


class Rehearsal(NamedTuple):
    """Labelled symbols that join a training batch, so that a few labels count at every step."""

    inputs: Tensor  # [count, ...]
    slots: Tensor  # [count], where each stood in its example
    labels: Tensor  # [count]


class Batch(NamedTuple):
    """Symbols are indices into the knowledge's ``symbols``, and ``ABSENT`` where there is none."""

    ids: Tensor  # [batch], each example's position in its split
    inputs: Tensor  # [inputs, ...], one for each slot that has one
    cells: Tensor  # [inputs], each input's place in the flattened [batch, slots]
    seen: Tensor  # [batch, slots], whether a slot has an input
    labels: Tensor  # [batch, slots], what training may use
    truth: Tensor  # [batch, slots], what metrics may use
    lengths: list[int]  # the slots that the knowledge covers: 0 for a lone symbol
    results: list[Result | None]
    names: list[str | int]  # the user's own ids
    rehearsal: Rehearsal | None = None

    def to(self, device: torch.device) -> Self:
        if self.inputs.device == device:
            return self
        rehearsal = self.rehearsal and Rehearsal(**tensor_fields_on(self.rehearsal, device))
        return self._replace(**tensor_fields_on(self, device), rehearsal=rehearsal)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Examples:
    """One split.

    Attributes:
        inputs: ``[inputs, ...]``: uint8 images as ``[channels, height, width]``, or rows of features.
        slots: ``[examples, slots]``, each slot's index into ``inputs``, or ``ABSENT``.
        labels: ``[examples, slots]``, indices into ``symbols``, or ``ABSENT``. A slot with a label and
            no input is *known*; one with neither is padding.
        truth: Like ``labels``, with any further symbols that only metrics may see.
        results: One an example; ``None`` where it is not stated.
        symbols: What the labels stand for.
        names: The id of each example.
    """

    inputs: Tensor
    slots: Tensor
    labels: Tensor
    truth: Tensor
    results: Sequence[Result | None]
    symbols: Sequence[Symbol]
    names: Sequence[str | int]

    @classmethod
    def of(
        cls,
        inputs: Tensor,
        results: Sequence[Result | None] | Tensor | None = None,
        labels: Sequence[Sequence[Symbol | None]] | Tensor | None = None,
    ) -> Self:
        """Examples of one length, from ``[examples, slots, ...]`` inputs and any results and labels."""
        inputs = torch.as_tensor(inputs)
        require(inputs.ndim > 2, f"inputs must be [examples, slots, ...], not {list(inputs.shape)}.")
        require(bool(inputs.isfinite().all()), "inputs holds NaN or infinity. Fill in or drop those examples.")
        count, length = inputs.shape[:2]
        rows = labels.tolist() if isinstance(labels, Tensor | np.ndarray) else labels or [[None] * length] * count
        stated = (
            [None] * count
            if results is None
            else results.tolist()
            if isinstance(results, Tensor | np.ndarray)
            else results
        )
        require(len(stated) == count, f"There are {count} examples and {len(stated)} results.")
        require([len(row) for row in rows] == [length] * count, f"labels must be {count} rows of {length}.")
        symbols = list(dict.fromkeys(label for row in rows for label in row if label is not None))
        indices = {symbol: index for index, symbol in enumerate(symbols)}
        known = torch.tensor([[indices.get(label, ABSENT) for label in row] for row in rows])
        slots = torch.arange(count * length).view(count, length)
        return cls(inputs.flatten(0, 1), slots, known, known, list(stated), symbols, range(count))

    def __len__(self) -> int:
        return len(self.slots)

    @functools.cached_property
    def lengths(self) -> list[int]:
        used = ((self.slots != ABSENT) | (self.labels != ABSENT)).sum(dim=1).tolist()
        labelled = (self.labels[:, 0] != ABSENT).tolist()
        lone = (n == 1 and has and result is None for n, has, result in zip(used, labelled, self.results, strict=True))
        return [0 if alone else n for n, alone in zip(used, lone, strict=True)]

    def batch(self, ids: Tensor) -> Batch:
        rows = ids.tolist()
        slots = self.slots.index_select(0, ids)
        seen = slots != ABSENT
        cells = seen.view(-1).nonzero().view(-1)
        lengths, results, names = self.lengths, self.results, self.names
        return Batch(
            ids=ids,
            inputs=self.inputs.index_select(0, slots.take(cells)),
            cells=cells,
            seen=seen,
            labels=self.labels.index_select(0, ids),
            truth=self.truth.index_select(0, ids),
            lengths=[lengths[row] for row in rows],
            results=[results[row] for row in rows],
            names=[names[row] for row in rows],
        )

    def rehearsal(self, count: int) -> Rehearsal | None:
        """A random draw of labelled inputs in which each symbol is equally likely, however rare its labels."""
        cells, cumulative = self._labelled
        if not (count and len(cells)):
            return None
        drawn = cells[torch.searchsorted(cumulative, torch.rand(count, dtype=torch.float64) * cumulative[-1])]
        inputs = self.inputs.index_select(0, self.slots.take(drawn))
        return Rehearsal(inputs, drawn % self.slots.shape[1], self.labels.take(drawn))

    @functools.cached_property
    def _labelled(self) -> tuple[Tensor, Tensor]:
        cells = ((self.slots != ABSENT) & (self.labels != ABSENT)).view(-1).nonzero().view(-1)
        labels = self.labels.take(cells)
        return cells, labels.bincount()[labels].double().reciprocal().cumsum(0)

    def select(self, ids: Tensor) -> Self:
        rows = ids.tolist()
        results, names = [self.results[row] for row in rows], [self.names[row] for row in rows]
        tensors = self.slots[ids], self.labels[ids], self.truth[ids]
        return type(self)(self.inputs, *tensors, results, self.symbols, names)

    def in_terms_of(self, symbols: Sequence[Symbol]) -> Self:
        """The same examples, with labels as indices into ``symbols``. Symbols are matched by their text."""
        indices = {str(symbol): index for index, symbol in enumerate(symbols)}
        strangers = [symbol for symbol in self.symbols if str(symbol) not in indices]
        require(not strangers, f"The data has the symbols {strangers}, which the knowledge does not list.")
        renumbered = torch.tensor([*(indices[str(symbol)] for symbol in self.symbols), ABSENT])
        return replace(self, labels=renumbered[self.labels], truth=renumbered[self.truth], symbols=symbols)

    def fingerprint(self) -> int:
        """Changes when an example id comes to stand for another example."""
        digest = zlib.crc32(repr([hex(r) if isinstance(r, int) else r for r in self.results]).encode())
        for part in (self.slots, self.labels, self.inputs):
            digest = zlib.crc32(np.ascontiguousarray(part.numpy()).data, digest)
        return digest

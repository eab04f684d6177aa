"""A split of abduction data as tensors in memory, and the batches that are taken from it."""

import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nsai.abduction.knowledge import Result, Symbol
from nsai.abduction.results import plain, plain_symbols
from nsai.errors import require
from nsai.transfer import tensor_fields_on

ABSENT = -1
"""Stands for no input in ``Examples.slots``, and for no symbol in labels and readings."""


class Rehearsal(NamedTuple):
    """Labelled inputs that are added to a training batch, so that even a few labels count at every step."""

    inputs: Tensor  # [count, ...]
    slots: Tensor  # [count], the slot in which each stood in its example
    labels: Tensor  # [count]


class Batch(NamedTuple):
    """A batch of examples, padded to a common number of slots.

    The inputs are packed, so that the network never runs on padding. Symbols are indices into the knowledge's
    ``symbols``, and ``ABSENT`` where there is none.
    """

    ids: Tensor  # [batch], each example's position in its split
    inputs: Tensor  # [inputs, ...], one for each slot that has one
    cells: Tensor  # [inputs], each input's index into the flattened [batch, slots]
    seen: Tensor  # [batch, slots], whether a slot has an input
    labels: Tensor  # [batch, slots], the symbols that training may use
    truth: Tensor  # [batch, slots], the symbols that metrics may use
    lengths: list[int]  # how many slots of each example the knowledge covers: 0 for a lone labelled symbol
    results: list[Result | None]  # None where it is not stated
    names: list[str | int]  # the user's own ids
    rehearsal: Rehearsal | None = None

    def to(self, device: torch.device) -> Self:
        """Return the batch with its tensors on ``device``."""
        if self.inputs.device == device:
            return self
        rehearsal = Rehearsal(**tensor_fields_on(self.rehearsal, device)) if self.rehearsal else None
        return self._replace(**tensor_fields_on(self, device), rehearsal=rehearsal)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Examples:
    """All the examples of one split. They refer to their inputs by index, so several can share an input.

    Attributes:
        inputs: ``[inputs, ...]``: uint8 images as ``[channels, height, width]``, or rows of features.
        slots: ``[examples, slots]``, each slot's index into ``inputs``, or ``ABSENT``.
        labels: ``[examples, slots]``, indices into ``symbols``, or ``ABSENT``. A slot with a label and
            no input is *known*; one with neither is padding.
        truth: Like ``labels``, with any further symbols that only metrics may see.
        results: One result per example, or ``None`` where it is not stated.
        symbols: The symbols that the labels index.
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
        """Make examples that all have the same number of slots.

        Args:
            inputs: ``[examples, slots, ...]``.
            results: One result per example, or ``None`` where it is not stated.
            labels: ``[examples, slots]`` symbols, with ``None`` where a slot has no label.

        Returns:
            Examples whose ``symbols`` are those that occur in ``labels``. See `in_terms_of`.
        """
        inputs = torch.as_tensor(inputs)
        require(inputs.ndim > 2, f"inputs must be [examples, slots, ...], not {list(inputs.shape)}.")
        require(bool(inputs.isfinite().all()), "inputs holds NaN or infinity. Fill in or drop those examples.")
        count, length = inputs.shape[:2]

        result_list = [None] * count if results is None else list(map(plain, _as_list(results)))
        require(len(result_list) == count, f"There are {count} examples and {len(result_list)} results.")

        label_rows = [] if labels is None else list(map(plain_symbols, _as_list(labels)))
        if not label_rows:
            label_rows = [[None] * length] * count
        require([len(row) for row in label_rows] == [length] * count, f"labels must be {count} rows of {length}.")
        symbols = list(dict.fromkeys(label for row in label_rows for label in row if label is not None))
        indices = {symbol: index for index, symbol in enumerate(symbols)}
        label_indices = torch.tensor([[indices.get(label, ABSENT) for label in row] for row in label_rows])

        return cls(
            inputs=inputs.flatten(0, 1),
            slots=torch.arange(count * length).view(count, length),
            labels=label_indices,
            truth=label_indices,
            results=result_list,
            symbols=symbols,
            names=range(count),
        )

    def __len__(self) -> int:
        return len(self.slots)

    @functools.cached_property
    def lengths(self) -> list[int]:
        """Count the slots of each example that the knowledge covers.

        That is 0 for a *lone labelled symbol*, which has one slot, a label and no result.
        """
        used_slots = ((self.slots != ABSENT) | (self.labels != ABSENT)).sum(dim=1).tolist()
        first_is_labelled = (self.labels[:, 0] != ABSENT).tolist()
        return [
            0 if used == 1 and labelled and result is None else used
            for used, labelled, result in zip(used_slots, first_is_labelled, self.results, strict=True)
        ]

    def batch(self, ids: Tensor) -> Batch:
        """Gather the examples at the ``[batch]`` positions ``ids`` into a batch."""
        rows = ids.tolist()
        slots = self.slots.index_select(0, ids)
        seen = slots != ABSENT
        cells = seen.view(-1).nonzero().view(-1)
        lengths, results, names = self.lengths, self.results, self.names
        return Batch(
            ids=ids,
            inputs=self.inputs.index_select(0, slots.view(-1).index_select(0, cells)),
            cells=cells,
            seen=seen,
            labels=self.labels.index_select(0, ids),
            truth=self.truth.index_select(0, ids),
            lengths=[lengths[row] for row in rows],
            results=[results[row] for row in rows],
            names=[names[row] for row in rows],
        )

    def rehearsal(self, count: int) -> Rehearsal | None:
        """Draw ``count`` labelled inputs with replacement, from torch's global generator.

        The draw is class-balanced: each symbol is equally likely, however rare its labels are.

        Returns:
            The inputs, or ``None`` if ``count`` is 0 or no input has a label.
        """
        cells, cumulative_weights = self._labelled_cells
        if count == 0 or len(cells) == 0:
            return None
        thresholds = torch.rand(count, dtype=torch.float64) * cumulative_weights[-1]  # inverse transform sampling
        drawn = cells[torch.searchsorted(cumulative_weights, thresholds)]
        inputs = self.inputs.index_select(0, self.slots.flatten()[drawn])
        return Rehearsal(inputs, slots=drawn % self.slots.shape[1], labels=self.labels.flatten()[drawn])

    @functools.cached_property
    def _labelled_cells(self) -> tuple[Tensor, Tensor]:
        """Find the labelled inputs in the flattened ``[examples, slots]``, and sum up their sampling weights."""
        cells = ((self.slots != ABSENT) & (self.labels != ABSENT)).view(-1).nonzero().view(-1)
        labels = self.labels.flatten()[cells]
        weights = labels.bincount()[labels].double().reciprocal()
        return cells, weights.cumsum(0)

    def select(self, ids: Tensor) -> Self:
        """Return the examples at the positions ``ids``. They share this object's ``inputs``."""
        rows = ids.tolist()
        return replace(
            self,
            slots=self.slots[ids],
            labels=self.labels[ids],
            truth=self.truth[ids],
            results=[self.results[row] for row in rows],
            names=[self.names[row] for row in rows],
        )

    def in_terms_of(self, symbols: Sequence[Symbol]) -> Self:
        """Return the same examples with their labels as indices into ``symbols``, which are matched by their text."""
        indices = {str(symbol): index for index, symbol in enumerate(symbols)}
        unknown = [symbol for symbol in self.symbols if str(symbol) not in indices]
        require(not unknown, f"The data has the symbols {unknown}, which the knowledge does not list.")
        # ABSENT is -1, so it indexes the last entry and stays ABSENT.
        new_index = torch.tensor([*(indices[str(symbol)] for symbol in self.symbols), ABSENT])
        return replace(self, labels=new_index[self.labels], truth=new_index[self.truth], symbols=symbols)

    def fingerprint(self) -> int:
        """Compute a checksum that changes when a position comes to hold another example."""
        # Python refuses to write a very long integer in decimal.
        results = [hex(result) if isinstance(result, int) else result for result in self.results]
        digest = zlib.crc32(repr(results).encode())
        for part in (self.slots, self.labels, self.inputs):
            digest = zlib.crc32(np.ascontiguousarray(part.numpy()).data, digest)
        return digest


def _as_list(values: Sequence[Any] | Tensor) -> list[Any]:
    return values.tolist() if isinstance(values, Tensor | np.ndarray) else list(values)

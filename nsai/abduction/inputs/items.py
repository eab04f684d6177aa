"""Examples from the items of a user's ``Dataset``."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nsai.abduction.examples import ABSENT, Examples
from nsai.abduction.inputs.rows import padded
from nsai.abduction.knowledge import Symbol
from nsai.abduction.results import plain
from nsai.errors import UserError, require, suggestion
from nsai.io.items import Items
from nsai.io.pixel_range import PixelRange, range_of_tensors, scaled_tensors
from nsai.networks.pretrained import normalizes_images


def examples_of_items(
    items: Items, symbols: Sequence[Symbol], first: int = 0, pixel_range: PixelRange | None = None
) -> Examples:
    """Read a batch of items.

    Args:
        items: Each has ``inputs``, a tensor with one row per slot, and may have ``result``, ``labels`` and ``id``.
            A label is a symbol. For an unlabelled slot it is ``None``, or else -1, NaN or ``""``, which torch can
            collate.
        symbols: The knowledge's symbols.
        first: How many items came before these.
        pixel_range: That of the training images. Without one, the inputs stay as they are.
    """
    inputs, lengths = _slot_inputs(items)
    ends = torch.tensor(lengths).cumsum(0).tolist()
    slots = padded([list(range(end - length, end)) for end, length in zip(ends, lengths, strict=True)])
    indices = {str(symbol): index for index, symbol in enumerate(symbols)} | {s: n for n, s in enumerate(symbols)}
    labels = padded([_label_indices(*pair, indices) for pair in zip(items.values("labels"), lengths, strict=True)])
    results = [plain(result) for result in items.values("result")]
    return Examples(scaled_tensors(inputs, pixel_range), slots, labels, labels, results, symbols, items.names(first))


def range_of_items(items: Items, network: nn.Module) -> PixelRange | None:
    """Settle the range of the images in a sample of training items, for the network that will read them."""
    return range_of_tensors(_slot_inputs(items)[0], normalizes_images(network))


def _slot_inputs(items: Items) -> tuple[Tensor, list[int]]:
    """Return the inputs of all slots of all items, ``[inputs, ...]``, and each item's number of slots."""
    items.require_keys(["inputs"], optional=["result", "labels"])
    column = items.columns["inputs"]
    if isinstance(column, Tensor):
        require(column.ndim > 2, f"An item's `inputs` must be [slots, ...], not {list(column.shape[1:])}.")
        return items.stacked("inputs").flatten(0, 1), [column.shape[1]] * len(column)
    inputs = Items({"inputs": [row for rows in column for row in rows]}).stacked("inputs")
    require(inputs.ndim > 1, "An item's `inputs` must be [slots, ...], with a row of features or an image per slot.")
    return inputs, [len(rows) for rows in column]


def _label_indices(labels: Any, length: int, indices: dict[Any, int]) -> list[int]:
    if labels is None:
        return [ABSENT] * length
    require(
        isinstance(labels, list) and len(labels) == length,
        f"An item's `labels` must have one entry for each of its {length} slots, unlike {labels!r}.",
    )
    return [_label_index(label, indices) for label in labels]


def _label_index(label: Any, indices: dict[Any, int]) -> int:
    if label in indices:
        return indices[label]
    if str(label) in indices:
        return indices[str(label)]
    if label in (None, -1, "") or (isinstance(label, float) and math.isnan(label)):
        return ABSENT
    hint = suggestion(str(label), map(str, indices))
    raise UserError(f"The label {label!r} is not one of the knowledge's symbols.{hint} Mark an unlabelled slot by -1.")

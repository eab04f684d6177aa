"""Examples from the items of a user's ``Dataset``."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from nsai.errors import require
from nsai.io.items import Items
from nsai.io.pixel_range import PixelRange, range_of_tensors, scaled_tensors
from nsai.logic.learning.examples import Example
from nsai.logic.learning.fields import KEYS, example_of, require_spelling
from nsai.logic.learning.knowledge import Knowledge
from nsai.logic.learning.values import constant
from nsai.logic.syntax import Place
from nsai.logic.terms import Term


def examples_of_items(items: Items, knowledge: Knowledge, first: int, pixel_range: PixelRange | None) -> list[Example]:
    """Read a batch of items.

    Args:
        items: Each has the keys of a line of JSON. Its ``inputs`` are tensors: by name in a dict, or else in a row.
        knowledge: The program.
        first: How many items came before these.
        pixel_range: That of the training images.
    """
    require_spelling(items.columns, KEYS, Place("The Dataset"))
    columns = {key: items.values(key) for key in KEYS if key != "inputs"}
    examples = []
    for row, inputs in enumerate(_inputs(items)):
        inputs = {name: _scaled(tensor, pixel_range) for name, tensor in inputs.items()}
        fields, position = {key: values[row] for key, values in columns.items()}, first + row + 1
        examples.append(example_of(fields, inputs, knowledge, position, Place(f"Item {position}")))
    return examples


def range_of_items(items: Items, needs_unit_range: bool) -> PixelRange | None:
    """Settle the range of the images in a sample of training items, from those that are shaped like the first."""
    images = [tensor for inputs in _inputs(items) for tensor in inputs.values() if tensor.ndim == 3]
    alike = [image for image in images if (image.shape, image.dtype) == (images[0].shape, images[0].dtype)]
    return range_of_tensors(torch.stack(alike), needs_unit_range) if alike else None


def _inputs(items: Items) -> list[dict[Term, Tensor]]:
    named = []
    for inputs in items.columns.get("inputs", [()] * len(items)):
        pairs: Any = inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs, start=1)
        tensors = {constant(name): torch.as_tensor(value) for name, value in pairs}
        require(
            all(tensor.ndim and tensor.isfinite().all() for tensor in tensors.values()),
            "Each of an item's `inputs` must be an image or a row of features, with no NaN or infinity.",
        )
        named.append(tensors)
    return named


def _scaled(tensor: Tensor, pixel_range: PixelRange | None) -> Tensor:
    return scaled_tensors(tensor[None], pixel_range)[0] if tensor.ndim == 3 else tensor.float()

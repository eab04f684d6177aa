"""Batches of the items of a user's ``Dataset``, in one form however they were collated."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsai.errors import UserError, require, suggestion

_PAIR = ("image", "label")  # what the two parts of a tuple are, as in torchvision's data sets


class Items:
    """A batch of items, stored by key.

    Args:
        columns: For each key, a tensor with one row per item, or a list with one value per item.
    """

    def __init__(self, columns: Mapping[str, Tensor | list[Any]]) -> None:
        self.columns = dict(columns)
        sizes = {key: len(column) for key, column in columns.items()}
        require(len(set(sizes.values())) <= 1, f"The keys of a batch must hold as many values each, not {sizes}.")

    @classmethod
    def of(cls, batch: Any) -> "Items":
        """Read a batch from a ``DataLoader``: torch's default collation of dicts or pairs, or a list of them."""
        if isinstance(batch, Items):
            return batch
        require(
            type(batch) in (list, tuple) or isinstance(batch, Mapping),
            f"A DataLoader must give batches of dicts, not a {type(batch).__name__}. "
            "Pass one of nsai's DataModules whole, as `datamodule=`.",
        )
        if isinstance(batch, Mapping):
            return cls({key: _column(values) for key, values in batch.items() if not _is_empty_list(values)})
        if batch and isinstance(batch[0], Tensor):
            return cls.of(_as_dict(batch))
        return collate(batch)

    @classmethod
    def joined(cls, batches: Sequence["Items"]) -> "Items":
        """Return the items of several batches as one batch."""
        return collate([item for batch in batches for item in batch.rows()])

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @property
    def nbytes(self) -> int:
        """The size of the batch's tensors."""
        values = (value for column in self.columns.values() for value in _unless_tensor(column))
        return sum(value.nbytes for value in values if isinstance(value, Tensor | np.ndarray))

    def rows(self) -> list[dict[str, Any]]:
        """Return each item as a dict."""
        return [dict(zip(self.columns, values, strict=True)) for values in zip(*self.columns.values(), strict=True)]

    def values(self, key: str) -> list[Any]:
        """Return each item's value as plain Python, or ``None`` for each if the items lack that key."""
        column = self.columns.get(key, [None] * len(self))
        return column.tolist() if isinstance(column, Tensor) else [as_python(value) for value in column]

    def stacked(self, key: str) -> Tensor:
        """Return the items' tensors under a key as one, ``[items, ...]``."""
        self.require_keys([key])
        column = self.columns[key]
        try:
            stacked = column if isinstance(column, Tensor) else torch.stack([torch.as_tensor(v) for v in column])
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(f"Each item's {key!r} must be a tensor or an array, all of one shape: {error}") from None
        require(bool(stacked.isfinite().all()), f"An item's {key!r} holds NaN or infinity. Fill it in, or drop it.")
        return stacked

    def names(self, first: int) -> list[str | int]:
        """Return each item's ``id``, or else its position from 1. ``first`` is how many items came before."""
        return [first + place if name is None else name for place, name in enumerate(self.values("id"), start=1)]

    def require_keys(self, required: Iterable[str], optional: Iterable[str] = ()) -> None:
        """Refuse items that lack a required key, or that seem to misspell an optional one."""
        for key in required:
            require(key in self.columns, f"Each item of the Dataset needs the key {key!r}. It has {[*self.columns]}.")
        lacking = set(optional) - self.columns.keys()
        for key in self.columns.keys() - {*required, *optional}:
            hint = suggestion(str(key), lacking, likeness=0.8)
            require(not hint, f"nsai does not read the key {key!r} of the Dataset's items.{hint} If not, rename it.")


def collate(items: Sequence[Any]) -> Items:
    """Collate dicts or pairs whose values may be ``None`` or differ in length, which torch's default refuses.

    Tensors of one shape are stacked, so that a worker process hands them over in one piece.
    """
    dicts = [_as_dict(item) for item in items]
    keys = dict.fromkeys(key for item in dicts for key in item)
    return Items({key: _stacked_if_alike([item.get(key) for item in dicts]) for key in keys})


def as_python(value: Any) -> Any:
    """Return a value with its tensors, arrays and NumPy numbers as lists and built-in numbers."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [as_python(part) for part in value]
    if isinstance(value, Mapping):
        return {key: as_python(part) for key, part in value.items()}
    return value


def _as_dict(item: Any) -> Mapping[str, Any]:
    if isinstance(item, list | tuple) and len(item) == len(_PAIR):
        return dict(zip(_PAIR, item, strict=True))
    require(isinstance(item, Mapping), f"Each item of a Dataset must be a dict, not a {type(item).__name__}.")
    return item


def _stacked_if_alike(values: list[Any]) -> Tensor | list[Any]:
    alike = all(isinstance(value, Tensor) for value in values) and len({(v.shape, v.dtype) for v in values}) == 1
    return torch.stack(values) if alike else values


def _column(collated: Any) -> Tensor | list[Any]:
    """Undo torch's default collation, which turns a batch of lists into a list of batches, and dicts likewise."""
    if isinstance(collated, Tensor) and collated.ndim:
        return collated
    if isinstance(collated, np.ndarray):
        return list(collated)
    if isinstance(collated, Mapping):
        return Items.of(collated).rows()
    require(
        isinstance(collated, list | tuple),
        "The DataLoader gives single items. Give it a batch_size, and `collate_fn=list` if the items differ in length.",
    )
    if isinstance(collated[0], Tensor | Mapping | list | tuple):
        return [list(values) for values in zip(*map(_column, collated), strict=True)]
    return list(collated)


def _is_empty_list(values: Any) -> bool:
    return isinstance(values, list) and not values


def _unless_tensor(column: Tensor | list[Any]) -> list[Any]:
    return [column] if isinstance(column, Tensor) else column

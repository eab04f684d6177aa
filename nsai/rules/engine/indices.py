"""Constant index tensors: how a module holds them, and how they select and sum the rows of a table."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn


class Indices(nn.Module):
    """A module with constant tensors, such as indices and masks, which are neither parameters nor buffers.

    Like non-persistent buffers, the constants follow ``.to()`` and ``.double()``, survive copying and pickling, and
    stay out of the state dict. They are not buffers because weight averaging (``AveragedModel(use_buffers=True)``,
    which Lightning's ``EMAWeightAveraging`` uses) averages every buffer. Rounding can then turn an index of 3 into 2.
    """

    def __init__(self) -> None:
        super().__init__()
        self._constant_names: set[str] = set()

    def hold(self, **constants: Sequence[int] | Tensor) -> None:
        """Store each constant as an attribute of the given name. A list of integers becomes an int64 tensor."""
        for name, values in constants.items():
            setattr(self, name, values if isinstance(values, Tensor) else torch.tensor(values, dtype=torch.long))
            self._constant_names.add(name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Every change of device or dtype comes through here. `fn` casts floating-point tensors only.
        for name in self._constant_names:
            setattr(self, name, fn(getattr(self, name)))
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]


def index_tensor(values: Sequence[int] | np.ndarray, device: torch.device) -> Tensor:
    """Make an int64 tensor on ``device``. For long lists, NumPy converts faster than ``torch.tensor``."""
    return torch.from_numpy(np.asarray(values, dtype=np.int64)).to(device)


class Bags:
    """A list of bags, each of which is a list of row numbers, stored flat as for ``nn.EmbeddingBag``.

    Attributes:
        rows: ``[members]``, the row numbers of all bags, one bag after another.
        owners: ``[members]``, the bag that each of those belongs to.
        count: The number of bags.
        padded_size: The length of `padded`. It is 0 if a bag is empty, and so cannot be padded.
    """

    def __init__(self, bags: Sequence[Sequence[int]], device: torch.device) -> None:
        sizes = np.fromiter(map(len, bags), np.int64, len(bags))
        self.rows = index_tensor(list(itertools.chain.from_iterable(bags)), device)
        self.owners = index_tensor(np.arange(len(bags)).repeat(sizes), device)
        self.count = len(bags)
        self.padded_size = len(bags) * int(sizes.max(initial=0)) if sizes.all() else 0
        self._sizes = sizes
        self._offsets = index_tensor(sizes.cumsum() - sizes, device)
        self._one_row_each = bool((sizes == 1).all())

    @functools.cached_property
    def padded(self) -> Tensor:
        """List the rows as a flattened ``[largest size, bags]`` table, in which a smaller bag repeats its last row."""
        places = np.minimum(np.arange(self._sizes.max())[:, None], self._sizes - 1)
        return self.rows[(self._offsets + index_tensor(places, self.rows.device)).view(-1)]

    def sums(self, table: Tensor) -> Tensor:
        """Sum each bag's rows of a ``[rows, batch]`` table.

        Returns:
            ``[bags, batch]``. It is always a new tensor, so the caller may change it in place.
        """
        if self._one_row_each:
            return table.index_select(0, self.rows)
        return torch.embedding_bag(table, self.rows, self._offsets)[0]

    def broadcast(self, values: Tensor) -> Tensor:
        """Repeat each bag's row of the ``[bags, batch]`` values once for each of its members.

        Returns:
            ``[members, batch]``, a new tensor.
        """
        return values.index_select(0, self.owners)

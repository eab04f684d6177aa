"""Index tensors, as modules hold them and as sums over rows."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn


class Indices(nn.Module):
    """Index tensors that follow a model to its device, and stay out of its state dict."""

    def hold(self, **lists: Sequence[int]) -> None:
        for name, values in lists.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)


def index_tensor(values: Sequence[int] | np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.asarray(values, dtype=np.int64)).to(device)


class Bags:
    """Lists of row numbers."""

    def __init__(self, bags: Sequence[Sequence[int]], device: torch.device) -> None:
        sizes = np.fromiter(map(len, bags), np.int64, len(bags))
        self.rows = index_tensor(list(itertools.chain.from_iterable(bags)), device)
        self.owners = index_tensor(np.arange(len(bags)).repeat(sizes), device)  # the bag of each of `rows`
        self.count, self.singles = len(bags), bool((sizes == 1).all())
        self._starts = index_tensor(sizes.cumsum() - sizes, device)

    def sums(self, table: Tensor) -> Tensor:
        """``[bags, batch]``, a new tensor, from ``[rows, batch]``."""
        if self.singles:
            return table.index_select(0, self.rows)
        return torch.embedding_bag(table, self.rows, self._starts)[0]

    def spread(self, values: Tensor) -> Tensor:
        """Each bag's row of ``values``, once for each of its members."""
        return values.index_select(0, self.owners)

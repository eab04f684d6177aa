"""Table columns as a network's input."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsai.errors import require
from nsai.io.cells import MISSING, Numbers
from nsai.io.tables import column_key
from nsai.rules.tables.columns import Columns

MAX_CATEGORIES = 256

Encoding = dict[str, dict[str, Any]]
"""For each column, the ``mean`` and ``spread`` of its numbers, or its ``categories`` with their shares."""


def measure(columns: Columns, names: Sequence[str]) -> Encoding:
    """A column is numeric if most of its cells are, so that one typo is an error and not a change of kind."""
    encoding: Encoding = {}
    for name in names:
        cells = Counter(cell for cell in columns.text(name) if cell.casefold() not in MISSING)
        require(bool(cells), f"{columns.origin}: the feature column {name!r} is empty.")
        if sum(count for cell, count in cells.items() if Numbers.fits(cell)) > 0.9 * cells.total():
            values = columns.numbers(name)
            encoding[name] = {"mean": float(np.nanmean(values)), "spread": float(np.nanstd(values)) or 1.0}
        else:
            commonest = Counter(column_key(cell) for cell in columns.text(name) if cell).most_common(MAX_CATEGORIES)
            encoding[name] = {"categories": {category: count / len(columns) for category, count in sorted(commonest)}}
    return encoding


def encode(columns: Columns, encoding: Encoding) -> Tensor:
    """A number is standardised, with a flag for an empty cell. A category is one-hot less its share."""
    parts = []
    for name, kind in encoding.items():
        if "categories" in kind:
            places = {category: place for place, category in enumerate(kind["categories"])}
            codes = columns.convert(name, lambda cell, places=places: places.get(column_key(cell), -1))  # type: ignore[misc]
            parts.append((codes[:, None] == np.arange(len(places))) - np.array(list(kind["categories"].values())))
        else:
            values = (columns.numbers(name) - kind["mean"]) / kind["spread"]
            parts.append(np.stack([np.nan_to_num(values), np.isnan(values)], axis=1))
    return torch.from_numpy(np.concatenate(parts, axis=1, dtype=np.float32))

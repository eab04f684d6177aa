"""The feature columns of a table, as a network's input."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsai.errors import require
from nsai.io.cells import MISSING, SECONDS_PER_DAY, folded, is_number
from nsai.io.columns import Rows, Table, Values, number_reader

MAX_CATEGORIES = 256

Encoding = dict[str, dict[str, Any]]
"""For each column, the ``mean`` and ``spread`` of its numbers, its ``categories`` with their shares, or both.

A column of dates also has ``dates``, and its numbers count days.
"""

_MANY_NUMBERS = 20  # with more distinct numbers than this, a column is a measurement even if it has some words
_ROWS_PER_CODE = 10  # codes that repeat less often are measurements with leading zeros, or no use as categories
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*([^\W\d]{1,10}|°\w?)").fullmatch


def measure(table: Table, names: Sequence[str]) -> Encoding:
    """Decide how each of a training table's feature columns is encoded."""
    return {name: _measured(table, name) for name in names}


class Features:
    """The features of a table's rows. A category stays one number until its row is selected.

    A number is standardised, and has a flag for an empty cell. A category is one-hot, less its share.

    Attributes:
        width: The size of one row's encoding.
    """

    def __init__(self, table: Table, encoding: Encoding) -> None:
        values: list[Values] = []
        sources: list[int] = []  # for each place in the encoding, its column of `values`
        categories: list[float] = []  # the category that it stands for
        shares: list[float] = []
        numbers: list[int] = []  # the places of the numbers, each of which has its flag next to it
        for name, kind in encoding.items():
            if "mean" in kind:
                numbers.append(len(sources))
                sources += [len(values)] * 2
                categories += [np.nan] * 2
                shares += [0] * 2
                values.append((_quantities(table, name, kind) - kind["mean"]) / kind["spread"])
            if "categories" in kind:
                sources += [len(values)] * len(kind["categories"])
                categories += range(len(kind["categories"]))
                shares += kind["categories"].values()
                values.append(_category_numbers(table, name, kind["categories"]))
        self._values = np.stack(values, axis=1, dtype=np.float32)
        self._sources, self._numbers = np.array(sources), np.array(numbers, dtype=np.intp)
        self._categories, self._shares = np.array(categories, np.float32), np.array(shares, np.float32)
        self.width = len(sources)

    def select(self, rows: Rows) -> Tensor:
        """Return ``[rows, width]``, as float32."""
        values = self._values[rows].take(self._sources, axis=1)
        encoded = (values == self._categories) - self._shares
        numbers = values[:, self._numbers]
        encoded[:, self._numbers], encoded[:, self._numbers + 1] = np.nan_to_num(numbers), np.isnan(numbers)
        return torch.from_numpy(encoded)


def _measured(table: Table, name: str) -> dict[str, Any]:
    kind = table.type_of(name)
    require(kind.kind != "empty", f"{table.origin}: the feature column {name!r} is empty.")
    if kind.kind == "date":
        return _with_moments(table, name, {"dates": True})
    cells = _cell_counts(table, name)
    present = {cell: count for cell, count in cells.items() if cell.casefold() not in MISSING}
    words = Counter({cell: count for cell, count in present.items() if not is_number(cell)})
    distinct_numbers = len(present) - len(words)
    # Words among many numbers, such as "unknown" or "<5", are categories beside them. One that is alone is a typo.
    if (
        words
        and distinct_numbers > max(_MANY_NUMBERS, len(words))
        and (kind.kind != "number" or min(words.values()) > 1)
    ):
        return _with_moments(table, name, {"categories": _shares(words, len(table))})
    are_categories = bool(words) or distinct_numbers <= min(MAX_CATEGORIES, len(table) / _ROWS_PER_CODE)
    if kind.kind == "number" or (kind.kind == "code" and not are_categories):
        return _with_moments(table, name, {})
    _refuse_units(table, name, words)
    known = Counter({cell: count for cell, count in cells.items() if cell.casefold() not in kind.missing})
    require(bool(known), f"{table.origin}: the feature column {name!r} is empty in the training rows.")
    return {"categories": _shares(known, len(table))}


def _cell_counts(table: Table, name: str) -> dict[str, int]:
    column, counts = table.column(name), defaultdict[str, int](int)
    for cell, count in zip(column.cells.tolist(), np.bincount(column.codes).tolist(), strict=True):
        counts[cell] += count
    return counts


def _with_moments(table: Table, name: str, kind: dict[str, Any]) -> dict[str, Any]:
    values = _quantities(table, name, kind)
    require(not np.isnan(values).all(), f"{table.origin}: the feature column {name!r} is empty in the training rows.")
    return {"mean": float(np.nanmean(values)), "spread": float(np.nanstd(values)) or 1.0} | kind


def _shares(counts: Counter[str], rows: int) -> dict[str, float]:
    categories: Counter[str] = Counter()
    for cell, count in counts.items():
        categories[folded(cell)] += count
    commonest = sorted(categories, key=lambda category: (-categories[category], category))[:MAX_CATEGORIES]
    return {category: categories[category] / rows for category in sorted(commonest)}


def _refuse_units(table: Table, name: str, words: dict[str, int]) -> None:
    """As categories, ``52 kg`` and ``53 kg`` would have nothing to do with each other."""
    units = Counter(match[1] for match in map(_WITH_UNIT, words) if match)
    for unit, count in units.most_common(1):
        require(
            count <= max(_MANY_NUMBERS, len(words) / 2),
            f"{table.origin}: the feature column {name!r} holds numbers with the unit {unit!r}. "
            "Move the unit to the column's name.",
        )


def _quantities(table: Table, name: str, kind: dict[str, Any]) -> Values:
    if "dates" in kind:
        return table.seconds(name) / SECONDS_PER_DAY
    if "categories" in kind:
        read = number_reader(table.type_of(name))
        values = table.convert(name, lambda cell: read(cell) if is_number(cell) else np.nan, stored=True)
    else:
        values = table.numbers(name)
    if (infinite := np.isinf(values)).any():
        raise table.refusal(name, infinite, "a feature cannot be infinite")
    return values


def _category_numbers(table: Table, name: str, categories: Sequence[str]) -> Values:
    places = {folded(category): place for place, category in enumerate(categories)}
    return table.convert(name, lambda cell: places.get(folded(cell), -1))

"""The feature columns of a table, as a network's input."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsai.errors import UserError, require
from nsai.io.cells import CLOCK, DAYS, MISSING, SECONDS_PER_DAY, TRUTH, folded, is_number
from nsai.io.columns import Rows, Table, Values, number_reader

MAX_CATEGORIES = 256

Encoding = dict[str, dict[str, Any]]
"""For each column, the ``mean`` and ``spread`` of its numbers, its ``categories`` with their shares, or both.

A column of dates also has ``dates``, and its numbers count days. One of only 0 and 1 has ``truth``.
"""

_MANY_NUMBERS = 20  # with more distinct numbers than this, a column is a measurement even if it has some words
_ROWS_PER_CODE = 10  # codes that repeat less often are measurements with leading zeros, or no use as categories
_LONE_SHARE = 0.8  # with more of its rows in categories of one row, a column tells nothing about a new row
_WHOLE_NUMBER = re.compile(r"0*(\d+?)(?:\.0)?").fullmatch
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*([^\W\d]{1,10}|°\w?)").fullmatch


def measure(table: Table, names: Sequence[str]) -> Encoding:
    """Decide how each of a training table's feature columns is encoded."""
    return {name: _measured(table, name) for name in names}


class Features:
    """The features of a table's rows. A category stays one number until its row is selected.

    A number is standardised, and has a flag for an empty cell. A category is one-hot, less its share.

    Attributes:
        width: The size of one row's encoding.
        unfamiliar: For each column in which most values are none of its categories, one of those values.
    """

    def __init__(self, table: Table, encoding: Encoding) -> None:
        values: list[Values] = []
        sources: list[int] = []  # for each place in the encoding, its column of `values`
        categories: list[float] = []  # the category that it stands for
        shares: list[float] = []
        numbers: list[int] = []  # the places of the numbers, each of which has its flag next to it
        self.unfamiliar: dict[str, str] = {}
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
                is_new = values[-1] == -1
                if "mean" not in kind and 2 * is_new.sum() > (values[-1] >= -1).sum():
                    [self.unfamiliar[name]] = table.text(name, np.flatnonzero(is_new)[:1])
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
    are_named_times = bool(words) and kind.unit in {CLOCK, DAYS} and distinct_numbers <= _MANY_NUMBERS
    if (kind.kind == "number" and not are_named_times) or (kind.kind == "code" and not are_categories):
        return _with_moments(table, name, {"truth": True} if present.keys() <= {"0", "1", "0.0", "1.0"} else {})
    _refuse_units(table, name, words)
    known = Counter({cell: count for cell, count in cells.items() if cell.casefold() not in kind.missing})
    require(bool(known), f"{table.origin}: the feature column {name!r} is empty in the training rows.")
    _refuse_lone_values(table, name, known)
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


def _refuse_lone_values(table: Table, name: str, cells: Counter[str]) -> None:
    lone = [cell for cell, count in cells.items() if count == 1]
    if len(lone) > max(_MANY_NUMBERS, _LONE_SHARE * cells.total()):
        raise UserError(
            f"{table.origin}: the values of the feature column {name!r}, such as {lone[0][:40]!r}, are not numbers or "
            "dates, and hardly ever repeat, so they are no use as categories. Write them as plain numbers, read the "
            "column with --data.text, or leave it out of --data.features."
        )


def _quantities(table: Table, name: str, kind: dict[str, Any]) -> Values:
    if "dates" in kind:
        return table.seconds(name) / SECONDS_PER_DAY
    if "categories" in kind:
        read = number_reader(table.type_of(name))
        values = table.convert(name, lambda cell: read(cell) if is_number(cell) else np.nan, stored=True)
    elif "truth" in kind:
        read = number_reader(table.type_of(name))
        values = table.convert(name, lambda cell: read(_as_digit(cell)), stored=True)
    else:
        values = table.numbers(name)
    if (infinite := np.isinf(values)).any():
        raise table.refusal(name, infinite, "a feature cannot be infinite")
    return values


def _as_digit(cell: str) -> str:
    """Write a truth value as 1 or 0, and leave any other cell as it is."""
    return str(int(TRUTH[word])) if (word := cell.casefold()) in TRUTH else cell


def _category_numbers(table: Table, name: str, categories: Mapping[str, float]) -> Values:
    """Return ``[rows]``, the position of each cell's category, -1 for a new one, and NaN for a missing value.

    A cell that is no category may be another spelling of one, as ``TRUE`` is of ``yes``, and ``7`` of ``07``.
    """
    places = {folded(category): place for place, category in enumerate(categories)}
    are_truths = places.keys() <= TRUTH.keys() or {True, False} <= set(map(TRUTH.get, places))  # unlike F beside M
    missing = table.type_of(name).missing

    def meaning(key: str) -> str:
        return match[1] if (match := _WHOLE_NUMBER(key)) else _as_digit(key) if are_truths else key

    # Of two categories that mean the same, the commoner stands for both.
    by_meaning = {meaning(key): places[key] for key in map(folded, sorted(categories, key=categories.__getitem__))}

    def place(cell: str) -> float:
        if (key := folded(cell)) in places:
            return places[key]
        return np.nan if key in missing else by_meaning.get(meaning(key), -1)

    return table.convert(name, place)

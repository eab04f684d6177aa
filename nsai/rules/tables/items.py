"""Cases from the items of a user's ``Dataset``. An item is a row of a table, with the network's input beside it."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nsai.errors import require
from nsai.io.cells import Numbers
from nsai.io.items import Items
from nsai.io.tables import column_key
from nsai.rules.cases import Cases
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.spec import RuleSpec
from nsai.rules.tables.binding import Binding, named_columns, perceived_in
from nsai.rules.tables.columns import Columns
from nsai.rules.tables.reading import CaseReader

_ORIGIN = "The Dataset"
_INPUTS = "inputs"

_named_columns = functools.lru_cache(maxsize=4)(named_columns)  # every batch asks for them


def describe_items(sample: Items, total: int | None, rules: RuleBase, trained: RuleSpec | None = None) -> RuleSpec:
    """Describe a Dataset of ``total`` items, if that is known, from a sample. See `RuleSpec.of` for ``trained``."""
    perceived = trained.perceived if trained else _perceived_in(sample, rules)
    binding = Binding(rules, perceived)
    cases = cases_of_items(sample, binding)
    # Labels may be so rare that the sample has none, so the keys say which facts have them.
    has_label = torch.tensor(binding.labelled_facts([column_key(key) for key in sample.columns]))
    scale = (total or len(sample)) / len(sample)
    return RuleSpec.of(cases, rules, binding.perceived, None, trained, has_label, scale).model_copy(
        update={"texts": ()}
    )


def _perceived_in(items: Items, rules: RuleBase) -> list[str]:
    perceived = perceived_in(rules, [column_key(key) for key in items.columns], [_INPUTS, "id"], _ORIGIN)
    require(
        not perceived or _INPUTS in items.columns,
        f"These facts have no key in the Dataset's items, or `source: perception`: {', '.join(perceived[:8])}. "
        f"Give them a key or a `when:`, or give each item `{_INPUTS}` for a network.",
    )
    return perceived


def cases_of_items(items: Items, binding: Binding, first: int = 0) -> Cases:
    """Read a batch of items.

    Args:
        items: Each has a key for every column that the rules read, and for any labels. It may have an ``id``, and
            ``inputs`` for the network: a tensor or a text. ``None``, NaN and ``""`` are empty cells.
        binding: Says where each fact's value comes from.
        first: How many items came before these.
    """
    table = _table_of(items, _named_columns(binding.base), first)
    cases = CaseReader(binding).cases(table, first)
    return cases._replace(inputs=_network_inputs(items), names=items.names(first))


def _table_of(items: Items, wanted: Collection[str], first: int) -> Columns:
    cells = {column_key(key): _cells(column) for key, column in items.columns.items() if column_key(key) in wanted}
    frame = pd.DataFrame(cells, index=range(first + 1, first + len(items) + 1), dtype=object)
    return Columns(frame, _ORIGIN, Numbers("."))


def _cells(column: Tensor | list[Any]) -> list[str]:
    # NumPy writes a float32 as the shortest text that gives it, so that 0.1 stays equal to a rule's 0.1.
    values = column.numpy() if isinstance(column, Tensor) else column
    return [_cell(value.numpy()[()] if isinstance(value, Tensor) else value) for value in values]


def _cell(value: Any) -> str:
    is_nan = isinstance(value, float | np.floating) and np.isnan(value)
    return "" if value is None or is_nan else str(value).strip()


def _network_inputs(items: Items) -> Tensor | list[str] | None:
    column = items.columns.get(_INPUTS)
    if column is None or (isinstance(column, list) and isinstance(column[0], str)):
        return column
    inputs = items.stacked(_INPUTS)
    return inputs if inputs.ndim > 1 else inputs[:, None]

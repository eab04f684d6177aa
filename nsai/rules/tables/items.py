"""Cases from the items of a user's ``Dataset``. An item is a row of a table, with the network's input beside it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsai.errors import require
from nsai.io.cells import folded
from nsai.io.columns import ColumnType, Table
from nsai.io.items import Items
from nsai.rules.cases import Cases
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.spec import RuleSpec
from nsai.rules.tables.binding import Binding, column_types, named_columns, perceived_in
from nsai.rules.tables.reading import CaseReader
from nsai.rules.tables.unseen import UnseenValues

_ORIGIN = "The Dataset"
_INPUTS = "inputs"


def describe_items(sample: Items, total: int | None, rules: RuleBase, trained: RuleSpec | None = None) -> RuleSpec:
    """Describe a Dataset of ``total`` items, if that is known, from a sample. See `RuleSpec.of` for ``trained``."""
    perceived = trained.perceived if trained else _perceived_in(sample, rules)
    binding = Binding(rules, perceived)
    table = _table_of(sample, rules)
    types = column_types([table], rules, trained=trained.columns if trained else None)
    cases = cases_of_items(sample, binding, types)
    if total == len(sample):
        UnseenValues(binding).look_in(table.with_types(types)).report()
    # Labels may be so rare that the sample has none, so the keys say which facts have them.
    has_label = torch.tensor(binding.labelled_facts([folded(key) for key in sample.columns]))
    scale = (total or len(sample)) / len(sample)
    return RuleSpec.of(cases, rules, binding.perceived, None, trained, has_label, scale).model_copy(
        update={"texts": (), "columns": types}
    )


def _perceived_in(items: Items, rules: RuleBase) -> list[str]:
    perceived = perceived_in(rules, [folded(key) for key in items.columns], [_INPUTS, "id"], _ORIGIN)
    require(
        not perceived or _INPUTS in items.columns,
        f"These facts have no key in the Dataset's items, or `source: perception`: {', '.join(perceived[:8])}. "
        f"Give them a key or a `when:`, or give each item `{_INPUTS}` for a network.",
    )
    return perceived


def cases_of_items(items: Items, binding: Binding, types: Mapping[str, ColumnType], first: int = 0) -> Cases:
    """Read a batch of items.

    Args:
        items: Each has a key for every column that the rules read, and for any labels. It may have an ``id``, and
            ``inputs`` for the network: a tensor or a text. ``None``, NaN and ``""`` are empty cells.
        binding: Says where each fact's value comes from.
        types: The types that the training data settled. A batch is too small to have a say, except about a column
            that the training data lacked or left empty.
        first: How many items came before these.
    """
    table = _table_of(items, binding.base, first)
    settled = {name: kind for name, kind in types.items() if kind.kind != "empty"}
    if not settled.keys() >= table.columns.keys():
        settled = column_types([table], binding.base) | settled
    cases = CaseReader(binding).cases(table.with_types(settled), first)
    return cases._replace(inputs=_network_inputs(items), names=items.names(first))


def _table_of(items: Items, rules: RuleBase, first: int = 0) -> Table:
    wanted = named_columns(rules)
    columns = {key: _values(column) for key, column in items.columns.items() if folded(key) in wanted}
    table = Table.of(columns, _ORIGIN)
    return dataclasses.replace(table, lines=np.arange(len(items)) + first + 1, unit="item")


def _values(column: Tensor | list[Any]) -> Any:
    """Go through NumPy, where a float32 keeps its type."""
    if isinstance(column, Tensor):
        return column.numpy(force=True)
    return [value.numpy(force=True)[()] if isinstance(value, Tensor) else value for value in column]


def _network_inputs(items: Items) -> Tensor | list[str] | None:
    column = items.columns.get(_INPUTS)
    if column is None or (isinstance(column, list) and isinstance(column[0], str)):
        return column
    inputs = items.stacked(_INPUTS)
    return inputs if inputs.ndim > 1 else inputs[:, None]

"""Notes on the values that conditions compare a column with, and that the column never has. Most are misspelt."""

import ast
import itertools
import logging
from collections import defaultdict
from typing import Self

from nsai.errors import suggestion
from nsai.io.cells import folded
from nsai.io.columns import Table
from nsai.rules.tables.binding import Binding
from nsai.rules.tables.evaluation import Evaluator

log = logging.getLogger(__name__)

_NOTES_SHOWN = 10
_CANDIDATES = 1_000  # the cells of a column that are kept for suggestions


class UnseenValues:
    """Looks for each compared value in the chunks of a table, until it has been seen."""

    def __init__(self, binding: Binding) -> None:
        self._facts = {
            equality: binding.base.facts[fact].id
            for fact, condition in binding.conditions.items()
            for equality in condition.equalities
        }
        self._bounds = {
            (name, bound): binding.base.facts[fact].id
            for fact, condition in binding.conditions.items()
            for name, bound in condition.bounds
            if abs(bound) > 1
        }
        self._cells: dict[str, set[str]] = defaultdict(set)
        self._origin = ""

    def look_in(self, table: Table) -> Self:
        """Forget the values that these rows have."""
        self._origin, evaluator = table.origin, Evaluator(table)
        for name, value in list(self._facts):
            equals = ast.Compare(ast.Name(name), [ast.Eq()], [ast.Constant(value)])
            if folded(name) not in table.columns or (evaluator.truth(equals) == 1).any():
                del self._facts[name, value]
            elif isinstance(value, str) and len(self._cells[name]) < _CANDIDATES:
                self._cells[name].update(table.column(name).cells[:_CANDIDATES].tolist())
        for name, bound in list(self._bounds):  # `x > 50` is 5000% to a column of percentages
            is_percentage = folded(name) in table.columns and table.type_of(name).unit == "%"
            if not is_percentage or (abs(table.numbers(name)) >= abs(bound)).any():
                del self._bounds[name, bound]
        return self

    def report(self) -> None:
        """Log a note on each value that was not seen, with those that have a likely correction first."""
        notes = []
        for (name, value), fact in itertools.islice(self._facts.items(), _CANDIDATES):
            hint = suggestion(value, sorted(self._cells[name]), likeness=0.7) if isinstance(value, str) else ""
            note = f"note: the fact {fact!r} compares {name!r} with {value!r}, which never occurs in {self._origin}."
            notes.append((not hint, note + hint))
        lines = [note for _, note in sorted(notes, key=lambda entry: entry[0])[:_NOTES_SHOWN]]
        if len(self._facts) > len(lines):
            lines.append(f"note: {len(self._facts) - len(lines)} more compared values never occur.")
        lines += [
            f"note: the fact {fact!r} compares the percentages in {name!r} with {bound}, which is {100 * bound:g}% and "
            f"is never reached in {self._origin}. Did you mean {bound}%?"
            for (name, bound), fact in itertools.islice(self._bounds.items(), _NOTES_SHOWN)
        ]
        if lines:
            log.warning("\n".join(lines))

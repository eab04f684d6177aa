"""Where each fact's value comes from in a table, and which columns are labels."""

import difflib
import functools
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from nsai.errors import UserError, require, suggestion
from nsai.io.cells import MISSING
from nsai.io.tables import column_key
from nsai.rules.language.conditions import Condition
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.language.schema import Source
from nsai.rules.tables.columns import Columns, Values


class Binding:
    """Says where each fact's value comes from, and reads the facts and labels of a table.

    Args:
        base: The rules.
        perceived: The ids of the facts that a network gives. Any other with no source takes its column.

    Attributes:
        sources: Where each fact comes from.
        cells: For each observed fact's position, the columns that it reads, as the rule file spells them.
    """

    def __init__(self, base: RuleBase, perceived: Collection[str] = ()) -> None:
        self.base = base
        self.sources: list[Source] = [
            base.declared_source(fact) or ("perception" if fact.id in perceived else "column") for fact in base.facts
        ]
        pairs = list(enumerate(zip(base.facts, self.sources, strict=True)))
        self._conditions = {n: Condition(fact.when or "") for n, (fact, source) in pairs if source == "when"}
        self.cells = {n: [fact.id] for n, (fact, source) in pairs if source == "column"}
        self.cells |= {n: condition.columns for n, condition in self._conditions.items()}
        self.perceived = [fact.id for _, (fact, source) in pairs if source == "perception"]
        self._label_columns = {column_key(fact.id): n for n, (fact, _) in pairs if n not in self.cells}
        self._group_columns = {column_key(g.id): g for g in base.exclusive if base.index[g.facts[0]] not in self.cells}
        self.input_columns = list(dict.fromkeys(name for names in self.cells.values() for name in names))
        for fact, names in self.cells.items():
            self.refuse_labels(names, f"The fact {base.facts[fact].id!r}")

    def refuse_labels(self, names: Iterable[str], reader: str) -> None:
        """Refuse to let ``reader``, as the message calls it, take a label column as an input."""
        for name in names:
            require(
                column_key(name) not in self._label_columns and column_key(name) not in self._group_columns,
                f"{reader} reads the column {name!r}, which is named after a derived or perceived fact, and so is "
                "its label and never an input. Rename the fact or the column, or use the fact as a premise.",
            )

    def check(self, header: Collection[str], origin: str) -> None:
        """Refuse a table that lacks a column, naming all that it lacks."""
        lacking = {name: fact for fact, names in self.cells.items() for name in names if column_key(name) not in header}
        lines = [
            f"{origin} has no column {name!r} for the fact {self.base.facts[fact].id!r}."
            f"{suggestion(column_key(name), header)}"
            for name, fact in list(lacking.items())[:20]
        ]
        remedy = "Each fact needs its column, a `when:` (with text in quotes) or a rule. With no header, set `columns`."
        require(not lacking, "\n".join([*lines, remedy]))

    def observe(self, columns: Columns) -> Values:
        """Return ``[rows, facts]`` confidences, which are NaN where unknown and 0 for facts that are not observed."""
        values = np.zeros((len(self.sources), len(columns)))
        for fact, names in self.cells.items():
            condition, initial = self._conditions.get(fact), self.base.facts[fact].initial
            values[fact] = columns.truth(condition.tree) if condition else columns.confidences(names[0])
            if initial is not None:
                np.nan_to_num(values[fact], copy=False, nan=initial)
        return values.T

    def labelled_facts(self, header: Collection[str]) -> list[bool]:
        """Say for each fact whether a table with these columns has a label column for it."""
        labelled = {fact for name, fact in self._label_columns.items() if name in header}
        groups = (group for name, group in self._group_columns.items() if name in header)
        labelled |= {self.base.index[name] for group in groups for name in group.facts}
        return [fact in labelled for fact in range(len(self.sources))]

    def labels(self, columns: Columns) -> Values:
        """Return ``[rows, facts]`` labels, which are NaN where there is none."""
        values = np.full((len(columns), len(self.sources)), np.nan)
        for name in columns.frame.columns:
            if name in self._label_columns:
                values[:, self._label_columns[name]] = columns.confidences(name)
        for name, group in self._group_columns.items():
            if name in columns.frame.columns:
                chosen = columns.convert(
                    name, functools.partial(_member, {column_key(f): n for n, f in enumerate(group.facts)})
                )
                for number, fact in enumerate(group.facts):
                    known = values[:, self.base.index[fact]]
                    known[:] = np.where(np.isnan(chosen), known, chosen == number)
        return values


def named_columns(base: RuleBase) -> set[str]:
    """Return the `column_key` of every column that the rules could read or take as a label."""
    conditions = (Condition(fact.when).columns for fact in base.facts if fact.when)
    names = [*base.index, *(group.id for group in base.exclusive), *(name for each in conditions for name in each)]
    return set(map(column_key, names))


def perceived_in(base: RuleBase, header: Collection[str], other_uses: Collection[str], origin: str) -> list[str]:
    """Return the facts left to perception, given a training table's columns and those that the network reads."""
    spare = set(header) - named_columns(base) - set(map(column_key, other_uses))
    labelled = [group.id for group in base.exclusive] + [base.facts[fact].id for fact in base.final]
    for name in (name for name in labelled if column_key(name) not in header):
        for alike in difflib.get_close_matches(column_key(name), spare, n=1, cutoff=0.8):
            raise UserError(
                f"{origin} has no label column {name!r}, but has {alike!r}. Spell the two alike, or if it holds "
                "something else, rename it."
            )
    perceived = []
    for fact in base.facts:
        source = base.declared_source(fact)
        if source is None and column_key(fact.id) not in header:
            for alike in difflib.get_close_matches(column_key(fact.id), spare, n=1):
                raise UserError(
                    f"{origin} has no column {fact.id!r}, but has {alike!r}. If that is the fact, spell the two "
                    "alike; if the network is to perceive it, give the fact `source: perception`."
                )
            source = "perception"
        if source == "perception":
            perceived.append(fact.id)
    return perceived


def _member(places: Mapping[str, int], cell: str) -> float:
    if column_key(cell) in places:
        return places[column_key(cell)]
    if cell.casefold() in MISSING:
        return np.nan
    raise ValueError(f"{cell[:40]!r} is not one of the group's facts.{suggestion(column_key(cell), places)}")

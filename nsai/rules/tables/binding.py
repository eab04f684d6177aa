"""Where each fact's value comes from in a table, and which columns are labels."""

import difflib
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from nsai.errors import UserError, require, suggestion
from nsai.io.cells import MISSING, folded
from nsai.io.column_types import settle_types
from nsai.io.columns import ColumnType, Table, Values
from nsai.rules.language.conditions import Condition
from nsai.rules.language.rulebase import RuleBase
from nsai.rules.language.schema import Source
from nsai.rules.tables.evaluation import Evaluator


class Binding:
    """Says where each fact's value comes from, and reads the facts and labels of a table.

    Args:
        base: The rules.
        perceived: The ids of the facts that a network gives. Any other with no source takes its column.

    Attributes:
        sources: Where each fact comes from.
        conditions: The condition of each fact that has one, by the fact's position.
        cells: For each observed fact's position, the columns that it reads, as the rule file spells them.
    """

    def __init__(self, base: RuleBase, perceived: Collection[str] = ()) -> None:
        self.base = base
        self.sources: list[Source] = [
            base.declared_source(fact) or ("perception" if fact.id in perceived else "column") for fact in base.facts
        ]
        pairs = list(enumerate(zip(base.facts, self.sources, strict=True)))
        self.conditions = {n: Condition(fact.when or "") for n, (fact, source) in pairs if source == "when"}
        self.cells = {n: [fact.id] for n, (fact, source) in pairs if source == "column"}
        self.cells |= {n: condition.columns for n, condition in self.conditions.items()}
        self.perceived = [fact.id for _, (fact, source) in pairs if source == "perception"]
        self._label_columns = {folded(fact.id): n for n, (fact, _) in pairs if n not in self.cells}
        self._group_columns = {folded(g.id): g for g in base.exclusive if base.index[g.facts[0]] not in self.cells}
        self.input_columns = list(dict.fromkeys(name for names in self.cells.values() for name in names))
        self._named_texts = _named_texts(self.conditions.values())
        for fact, names in self.cells.items():
            self.refuse_labels(names, f"The fact {base.facts[fact].id!r}")

    def refuse_labels(self, names: Iterable[str], reader: str) -> None:
        """Refuse to let ``reader``, as the message calls it, take a label column as an input."""
        for name in names:
            require(
                folded(name) not in self._label_columns and folded(name) not in self._group_columns,
                f"{reader} reads the column {name!r}, which is named after a derived or perceived fact, and so is "
                "its label and never an input. Rename the fact or the column, or use the fact as a premise.",
            )

    def check(self, header: Collection[str], origin: str) -> None:
        """Refuse a table that lacks a column, naming all that it lacks."""
        lacking = {name: fact for fact, names in self.cells.items() for name in names if folded(name) not in header}
        lines = [
            f"{origin} has no column {name!r} for the fact {self.base.facts[fact].id!r}."
            f"{suggestion(folded(name), header)}"
            for name, fact in list(lacking.items())[:20]
        ]
        remedy = "Each fact needs its column, a `when:` (with text in quotes) or a rule. With no header, set `columns`."
        require(not lacking, "\n".join([*lines, remedy]))

    def observed_facts(self, table: Table) -> Iterator[tuple[int, Values]]:
        """Yield each observed fact's position and its ``[rows]`` confidences, which are NaN where unknown."""
        evaluator = Evaluator(table, self._named_texts)
        for fact, names in self.cells.items():
            condition, initial = self.conditions.get(fact), self.base.facts[fact].initial
            values = evaluator.truth(condition.tree) if condition else table.confidences(names[0])
            yield fact, values if initial is None else np.where(np.isnan(values), initial, values)

    def observe(self, table: Table) -> Values:
        """Return ``[rows, facts]`` confidences, which are NaN where unknown and 0 for facts that are not observed."""
        return self._dense(self.observed_facts(table), len(table), 0)

    def labelled_facts(self, header: Collection[str]) -> list[bool]:
        """Say for each fact whether a table with these columns has a label column for it."""
        labelled = {fact for name, fact in self._label_columns.items() if name in header}
        groups = (group for name, group in self._group_columns.items() if name in header)
        labelled |= {self.base.index[name] for group in groups for name in group.facts}
        return [fact in labelled for fact in range(len(self.sources))]

    def label_columns(self, table: Table) -> Iterator[tuple[int, Values]]:
        """Yield the position of each fact that the table labels, and its ``[rows]`` labels, with NaN for none."""
        own = {fact: name for name, fact in self._label_columns.items() if name in table.columns}
        for name, group in self._group_columns.items():
            if name in table.columns:
                places = {folded(member): number for number, member in enumerate(group.facts)}
                chosen = table.convert(name, functools.partial(_member, places))
                for number, fact in enumerate(self.base.index[member] for member in group.facts):
                    otherwise = table.confidences(own.pop(fact)) if fact in own else np.nan
                    yield fact, np.where(np.isnan(chosen), otherwise, chosen == number)
        for fact, name in own.items():
            yield fact, table.confidences(name)

    def labels(self, table: Table) -> Values:
        """Return ``[rows, facts]`` labels, which are NaN where there is none."""
        return self._dense(self.label_columns(table), len(table), np.nan)

    def _dense(self, columns: Iterable[tuple[int, Values]], rows: int, default: float) -> Values:
        values = np.full((len(self.sources), rows), default, dtype=np.float64)
        for fact, column in columns:
            values[fact] = column
        return values.T


@functools.lru_cache(maxsize=4)  # each batch of a Dataset asks for them
def named_columns(base: RuleBase) -> frozenset[str]:
    """Return the folded name of every column that the rules could read or take as a label."""
    read = (name for condition in _conditions_of(base) for name in condition.columns)
    return frozenset(map(folded, [*base.index, *(group.id for group in base.exclusive), *read]))


def column_types(
    chunks: Iterable[Table],
    base: RuleBase,
    features: Iterable[str] = (),
    trained: Mapping[str, ColumnType] | None = None,
) -> dict[str, ColumnType]:
    """Settle the types of the columns that the rules name and of the features. See `settle_types`."""
    conditions = _conditions_of(base)
    read_as_text = {*_named_texts(conditions), *(folded(name) for each in conditions for name in each.matched)}
    return settle_types(chunks, named_columns(base).union(map(folded, features)), read_as_text, trained)


def perceived_in(base: RuleBase, header: Collection[str], other_uses: Collection[str], origin: str) -> list[str]:
    """Return the facts left to perception, given a training table's columns and those that the network reads."""
    spare = set(header) - named_columns(base) - set(map(folded, other_uses))
    labelled = [group.id for group in base.exclusive] + [base.facts[fact].id for fact in base.final]
    for name in (name for name in labelled if folded(name) not in header):
        for alike in difflib.get_close_matches(folded(name), spare, n=1, cutoff=0.8):
            raise UserError(
                f"{origin} has no label column {name!r}, but has {alike!r}. Spell the two alike, or if it holds "
                "something else, rename it."
            )
    perceived = []
    for fact in base.facts:
        source = base.declared_source(fact)
        if source is None and folded(fact.id) not in header:
            for alike in difflib.get_close_matches(folded(fact.id), spare, n=1):
                raise UserError(
                    f"{origin} has no column {fact.id!r}, but has {alike!r}. If that is the fact, spell the two "
                    "alike; if the network is to perceive it, give the fact `source: perception`."
                )
            source = "perception"
        if source == "perception":
            perceived.append(fact.id)
    return perceived


@functools.lru_cache(maxsize=4)
def _conditions_of(base: RuleBase) -> list[Condition]:
    return [Condition(fact.when) for fact in base.facts if fact.when]


def _named_texts(conditions: Iterable[Condition]) -> dict[str, set[str]]:
    """Return the texts that each column is compared with. All are folded."""
    texts: dict[str, set[str]] = {}
    for name, value in (equality for condition in conditions for equality in condition.equalities):
        if isinstance(value, str):
            texts.setdefault(folded(name), set()).add(folded(value))
    return texts


def _member(places: Mapping[str, int], cell: str) -> float:
    if folded(cell) in places:
        return places[folded(cell)]
    if cell.casefold() in MISSING:
        return np.nan
    raise ValueError(f"{cell[:40]!r} is not one of the group's facts.{suggestion(folded(cell), places)}")

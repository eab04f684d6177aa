"""The two layouts of a file of examples, read into one form: the keys of a line of JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nsai.errors import UserError
from nsai.io.cells import folded
from nsai.io.column_types import settle_types
from nsai.io.columns import ColumnType, Table
from nsai.io.tables import TableFile, TableFormat
from nsai.io.text import read_json_lines
from nsai.logic.learning.fields import KEYS, require_spelling
from nsai.logic.learning.knowledge import INPUT_NAMES, Knowledge
from nsai.logic.learning.values import constant
from nsai.logic.syntax import Place, parse_term
from nsai.logic.terms import Struct, variables

_CHUNK_ROWS = 10_000
_INPUT_COLUMN = re.compile(r"input[ _]?(\d+)(?:[ _.](.+))?|input[ _](\w+)(?:\.(.+))?")
_TEXT_COLUMNS = tuple(key for key in KEYS if key != "inputs")


class Record(NamedTuple):
    """One example as its file has it. Each input is an image's path, or features as a list or by name."""

    line: int
    fields: dict[str, Any]
    inputs: dict[str | int, Any]


def json_records(path: Path, encoding: str | None) -> Iterator[Record]:
    """Read objects with any of `KEYS`."""
    checked = set()
    for line, stored in read_json_lines(path, encoding):
        fields, place = {folded(key): value for key, value in stored.items()}, Place(str(path), line)
        if tuple(fields) not in checked:
            require_spelling(fields, KEYS, place)
            checked.add(tuple(fields))
        inputs = fields.get("inputs") or {}
        if not isinstance(inputs, list | dict):
            raise place.error('"inputs" must be a list, or an object with an entry for each name.')
        pairs: Any = inputs.items() if isinstance(inputs, dict) else enumerate(inputs, start=1)
        yield Record(line, fields, {name: item for name, item in pairs if item not in (None, "")})


class TableRecords:
    """The examples in a table. Beside the keys of JSON Lines, a column can be named after a predicate or an atom.

    Args:
        path: The table.
        form: What the user has settled about it.
        knowledge: The program, which says what such a column means.
        trained: The types of the columns of a model's training table.

    Attributes:
        types: The types of the columns that hold features or facts.
    """

    def __init__(
        self, path: Path, form: TableFormat, knowledge: Knowledge, trained: Mapping[str, ColumnType] | None = None
    ) -> None:
        self._knowledge = knowledge
        self._predicates = {(folded(name), arity): name for name, arity in knowledge.predicates - {INPUT_NAMES}}
        self._file = TableFile(path, self._is_known, form)
        header, place = self._file.header, Place(self._file.origin)
        self._images: dict[str, str] = {}
        self._features: dict[str, dict[str, str]] = defaultdict(dict)
        self._atoms: dict[str, Struct] = {}  # the cell says whether the atom holds
        self._values: dict[str, str] = {}  # the cell is the argument of a fact
        self._result = "result"
        for column in header:
            if match := _INPUT_COLUMN.fullmatch(column):
                name, feature = match[1] or match[3], match[2] or match[4]
                (self._features[name] if feature else self._images)[feature or name] = column
            elif column in _TEXT_COLUMNS:
                pass
            elif (atom := self._atom(column)) and atom != knowledge.query:
                self._atoms[column] = atom
            elif atom or self._is_asked(column):
                if self._result in header:
                    raise place.error(f"both {self._result!r} and {column!r} answer the query. Keep one.")
                self._result = column
            elif (column, 1) in self._predicates:
                self._values[column] = self._predicates[column, 1]

        facts = {folded(name) for name, arity in knowledge.open_predicates - {INPUT_NAMES} if arity < 2}
        others = [column for column in header if not self._is_known(column)]
        require_spelling(others, {*_TEXT_COLUMNS, *facts} - set(header), place)
        if lacking := [name for name in trained or () if name not in header and self._is_fact(name)]:
            raise place.error(f"there is no column {lacking[0]!r}, which the training table had. Add it.")
        features = [column for named in self._features.values() for column in named.values()]
        self.types = settle_types(self._file.chunks(), [*features, *self._atoms, *self._values], trained=trained)

    def _is_known(self, column: str) -> bool:
        is_named = column in _TEXT_COLUMNS or (column, 1) in self._predicates
        return is_named or bool(_INPUT_COLUMN.fullmatch(column) or self._atom(column))

    def _is_fact(self, column: str) -> bool:
        """Tell whether a column gives facts, which would all be false without it."""
        atom = self._atom(column)
        predicate = atom.predicate if atom else (self._predicates.get((column, 1)), 1)
        return predicate in self._knowledge.predicates - self._knowledge.derived

    def _is_asked(self, column: str) -> bool:
        query = self._knowledge.query
        return isinstance(query, Struct) and (folded(query.name), len(query.args)) == (column, len(variables(query)))

    def _atom(self, column: str) -> Struct | None:
        """Return the program's ground atom that a column is named after, such as ``rain`` or ``edge(a,b)``."""
        try:
            atom = parse_term(column) if "(" in column else Struct(column)
        except UserError:
            return None
        if isinstance(atom, Struct) and atom.predicate in self._predicates and not variables(atom):
            return atom._replace(name=self._predicates[atom.predicate])
        return None

    def __iter__(self) -> Iterator[Record]:
        for chunk in self._file.chunks(_CHUNK_ROWS, self.types):
            names = {key: key for key in _TEXT_COLUMNS} | {"result": self._result}
            texts = {key: chunk.text(column) for key, column in names.items() if column in chunk.columns}
            inputs = {name: chunk.text(column) for name, column in self._images.items()}
            inputs |= {name: _feature_rows(chunk, columns) for name, columns in self._features.items()}
            facts, evidence = self._facts_and_evidence(chunk)
            for row, line in enumerate(chunk.lines.tolist()):
                fields: dict[str, Any] = {key: cells[row] for key, cells in texts.items()}
                for key, more in ("facts", facts), ("evidence", evidence):
                    fields[key] = list(filter(None, [fields.get(key), *(entries[row] for entries in more)]))
                yield Record(line, fields, {name: cells[row] for name, cells in inputs.items() if cells[row]})

    def _facts_and_evidence(self, chunk: Table) -> tuple[list[list[Any]], list[list[Any]]]:
        """Read the columns that are named after the program's atoms. Those that it derives can only be observed."""
        facts: list[list[Any]] = []
        evidence: list[list[Any]] = []
        for column, name in self._values.items():
            atoms = _atoms_of_values(chunk, column, name)
            if (name, 1) in self._knowledge.derived:
                evidence.append(atoms)
            else:
                facts.append([atom and (atom, None) for atom in atoms])
        for column, atom in self._atoms.items():
            if atom.predicate in self._knowledge.derived:
                evidence.append(_observations(chunk, column, atom))
            else:
                facts.append(_chances(chunk, column, atom))
        return facts, evidence


def _atoms_of_values(chunk: Table, column: str, name: str) -> list[Struct | None]:
    values = chunk.numbers(column).tolist() if chunk.type_of(column).kind == "number" else chunk.text(column)
    pairs = zip(values, chunk.is_missing(column), strict=True)
    return [None if is_missing else Struct(name, (constant(value),)) for value, is_missing in pairs]


def _feature_rows(chunk: Table, columns: Mapping[str, str]) -> list[Any]:
    rows = np.stack([chunk.numbers(column) for column in columns.values()], axis=1)
    pairs = zip(rows.tolist(), np.asarray(np.isnan(rows).all(axis=1)), strict=True)
    return [None if is_empty else dict(zip(columns, row, strict=True)) for row, is_empty in pairs]


def _chances(chunk: Table, column: str, atom: Struct) -> list[Any]:
    values = chunk.confidences(column)
    if np.isnan(values).any():
        cause = f"the cell is empty. Fill it in, or give the fact a prior in the program, as in `t(_)::{atom}.`"
        raise chunk.refusal(column, np.isnan(values), cause)
    return [(atom, value) for value in values.tolist()]


def _observations(chunk: Table, column: str, atom: Struct) -> list[Any]:
    values = chunk.confidences(column)
    if (uncertain := (values > 0) & (values < 1)).any():
        cause = f"the program defines `{atom}`, so the column is evidence, which is yes, no or empty"
        raise chunk.refusal(column, uncertain, cause)
    return [None if np.isnan(value) else atom if value else Struct("\\+", (atom,)) for value in values.tolist()]

"""An example from the plain values of a line, a row or an item of a Dataset."""

import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor

from nsai.errors import UserError, sentence, suggestion
from nsai.io.cells import MISSING_TEXT, TRUTH
from nsai.logic.learning.examples import Example
from nsai.logic.learning.knowledge import Knowledge
from nsai.logic.learning.values import constant, plain
from nsai.logic.syntax import Place, parse_statements, parse_term
from nsai.logic.terms import Struct, Term, instance, variables, written

KEYS = ("id", "inputs", "facts", "evidence", "query", "result")

_TEXTS_KEPT = 65_536


def example_of(
    fields: Mapping[str, Any], inputs: Mapping[Term, Tensor], knowledge: Knowledge, position: int, place: Place
) -> Example:
    """Read an example.

    Args:
        fields: Any of ``id``, ``facts``, ``evidence``, ``query`` and ``result``.
        inputs: Its inputs, which have been read.
        knowledge: The program, which gives the query unless the example does.
        position: Its number from 1, which stands in for an id.
        place: Where it stands.
    """
    try:
        query = _query(fields["query"]) if fields.get("query") else knowledge.query
        if not isinstance(query, Struct):
            raise UserError("nothing is asked. Give the program one `query(...)`, or each example a `query`")
        facts: set[Struct] = set()
        chances: dict[Struct, float] = {}
        for fact, probability in _facts(fields.get("facts")):
            knowledge.require_takes(fact)
            if probability is None:
                facts.add(fact)
            else:  # two chances of one fact are independent, as they are in a program
                chances[fact] = probability + (1 - probability) * chances.get(fact, 0)
        evidence = frozenset(_evidence(fields.get("evidence")))
        result = _result(query, fields.get("result"))
    except UserError as error:
        raise place.error(sentence(error)) from None
    name = position if fields.get("id") in (None, "") else fields["id"]
    return Example(name, query, result, inputs, frozenset(facts), chances, evidence, place)


def require_spelling(names: Iterable[str], known: Iterable[str], place: Place) -> None:
    """Other keys and columns are ignored, so a misspelt one would quietly lose its data."""
    names, known = list(names), list(known)
    lacking = [name for name in known if name not in names]
    for name in names:
        if re.fullmatch(r"labels?[ _]?\d*", name):
            raise place.error(
                f"nsai does not read {name!r} for a program. The answer to the query is the `result`. To label an "
                "input, add an example whose `query` asks for its value."
            )
        if name not in known and (hint := suggestion(name, lacking, 0.8)):
            raise place.error(f"nsai does not read {name!r}.{hint} If not, rename it.")


def _query(text: Any) -> Term:
    if not isinstance(text, str):
        raise UserError(f'a query is text, such as "path(a,X)", not {text!r}')
    return _parsed_query(text)


@functools.lru_cache(_TEXTS_KEPT)
def _parsed_query(text: str) -> Term:
    return parse_term(text.strip().removesuffix("."), "the query")


def _evidence(stated: Any) -> Iterator[Term]:
    for entry in [stated] if isinstance(stated, str) else stated or ():
        if not isinstance(entry, str | Struct):
            raise UserError(f'evidence is text, such as "alarm" or "not rain", not {entry!r}')
        for goal in [entry] if isinstance(entry, Struct) else _statements(entry, "the evidence"):
            if unknown := list(variables(goal)):
                raise UserError(f"`{goal}` has the variable {unknown[0].name}. Put a name with a capital in quotes")
            yield goal


def _statements(text: str, name: str) -> list[Term]:
    text = text.strip()
    return [term for term, _ in parse_statements(text if not text or text.endswith(".") else f"{text}.", name)]


def _facts(stated: Any) -> Iterable[tuple[Struct, float | None]]:
    for entry in [stated] if isinstance(stated, str | dict) else stated or ():
        if isinstance(entry, str):
            yield from _parsed_facts(entry)
        elif isinstance(entry, tuple) and isinstance(entry[0], Struct):  # a table's reader has made it
            yield entry
        elif isinstance(entry, dict):
            yield from (_fact(parse_term(text, "a fact"), probability) for text, probability in entry.items())
        else:
            raise UserError(f'a fact is text, such as "edge(a,b)" or "0.7::rain", not {entry!r}')


@functools.lru_cache(_TEXTS_KEPT)
def _parsed_facts(text: str) -> list[tuple[Struct, float | None]]:
    facts = []
    for statement in _statements(text, "the facts"):
        match statement:
            case Struct("::", (probability, atom)):
                facts.append(_fact(atom, plain(probability)))
            case _:
                facts.append(_fact(statement, None))
    return facts


def _fact(atom: Term, probability: Any) -> tuple[Struct, float | None]:
    if not isinstance(atom, Struct) or atom.name in {":-", "<-", ",", ";", "\\+"}:
        raise UserError(f"`{written(atom)}` is not a fact. End each fact with a full stop, and leave false ones out")
    if unknown := list(variables(atom)):
        raise UserError(f"`{atom}` has the variable {unknown[0].name}. Put a name with a capital in quotes")
    if probability is not None and not (isinstance(probability, int | float) and 0 <= probability <= 1):
        raise UserError(f"the probability of `{atom}` must be a number from 0 to 1, not {probability!r}")
    return atom, None if probability is None else float(probability)


def _result(query: Struct, stated: Any) -> Struct | bool | None:
    text = str(stated).strip()
    if stated is None or text.casefold() in MISSING_TEXT:
        return None
    unknowns = list(variables(query))
    if not unknowns:
        if (holds := TRUTH.get(text.casefold().removesuffix(".0"))) is None:
            raise UserError(f"`{query}` has no variables, so its result is true or false, not {stated!r}")
        return query if holds else False
    if stated is False:
        return False
    if isinstance(stated, str) and text.startswith("["):
        try:
            stated = json.loads(text)
        except ValueError:
            raise UserError(f'write the result {stated!r} as a JSON list, such as [1, "red"]') from None
    values = [stated] if len(unknowns) == 1 else stated
    if not isinstance(values, list | tuple) or len(values) != len(unknowns):
        raise UserError(f"`{query}` has {len(unknowns)} variables, so its result lists as many values, not {stated!r}")
    return instance(query, dict(zip(unknowns, map(constant, values), strict=True)))

"""Converts between terms and the plain values in which files state results."""

import math
import re
import unicodedata
from typing import Any

from nsai.errors import UserError
from nsai.logic.terms import Real, Struct, Term, as_list, instance, is_list, split_list, unify, variables, written

_INTEGER = re.compile(r"-?(0|[1-9]\d{0,4000})(\.0+)?")
_REAL = re.compile(r"-?(0|[1-9]\d*)\.\d+([eE][-+]?\d+)?")


def constant(value: Any) -> Term:
    """Turn a plain value into a term. Text is a name, unless it is a number as programs write one."""
    if isinstance(value, list | tuple):
        return as_list(map(constant, value))
    if isinstance(value, bool):
        return Struct(str(value).lower())
    if isinstance(value, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else Real(value)
    if not isinstance(value, str):
        raise UserError(f"{value!r} is not a name, a number or a list")
    text = unicodedata.normalize("NFC", value.strip())
    if _INTEGER.fullmatch(text):
        return int(text.partition(".")[0])
    return Real(float(text)) if _REAL.fullmatch(text) else Struct(text)


def plain_result(query: Struct, answer: Term | bool) -> Any:
    """Give an answer as a result is written: a truth value, the value of the one variable, or a list of values."""
    unknowns = list(variables(query))
    if answer is False or not unknowns:
        return None if unknowns else answer is not False
    bindings = unify(query, answer) or {}
    values = [plain(bindings[variable]) for variable in unknowns]
    return values[0] if len(values) == 1 else values


def plain(term: Term) -> Any:
    """Turn a term into a number, a text or a list."""
    if isinstance(term, Real):
        return term.value
    if isinstance(term, int | str):
        return term
    if is_list(term):
        return list(map(plain, split_list(term)[0]))
    return term.name if isinstance(term, Struct) and not term.args else written(term)


def as_stated(query: Struct, answer: Term | bool) -> Term | bool:
    """Give an answer as it is read from a file, which does not tell ``2.0`` from ``2``, or ``"a"`` from ``a``."""
    if isinstance(answer, bool):
        return answer
    return instance(query, {name: constant(plain(value)) for name, value in (unify(query, answer) or {}).items()})

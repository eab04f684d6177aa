"""Prolog's terms: how they are represented, unified and written."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias


@dataclass(frozen=True, slots=True)
class Variable:
    """A logic variable. Each ``_`` has a ``serial`` of its own, which tells it from the others."""

    name: str
    serial: int = 0


@dataclass(frozen=True, slots=True)
class Real:
    """A floating-point number. It is wrapped because ``1`` and ``1.0`` are different terms, but equal in Python."""

    value: float


class Struct(NamedTuple):
    """A name with any number of arguments, such as ``rain`` or ``edge(1,2)``. ``str`` writes it as ProbLog does."""

    name: str
    args: tuple["Term", ...] = ()

    @property
    def predicate(self) -> "Predicate":
        """The name and the number of arguments."""
        return self.name, len(self.args)

    def __str__(self) -> str:
        return written(self)


Term: TypeAlias = Struct | Variable | Real | int | str  # a `str` is text in double quotes
Predicate: TypeAlias = tuple[str, int]
Bindings: TypeAlias = Mapping[Variable, Term]

EMPTY_LIST = Struct("[]")
LIST_CELL = (".", 2)


class Operator(NamedTuple):
    """An operator's priority, and the highest that its operands may have. A lower priority binds more tightly."""

    priority: int
    left: int
    right: int


def _infix(priority: int, kind: str, names: str) -> dict[str, Operator]:
    operator = Operator(priority, priority - (kind[0] == "x"), priority - (kind[2] == "x"))
    return dict.fromkeys(names.split(), operator)


INFIX = {
    **_infix(1200, "xfx", ":- <- -->"),
    **_infix(1100, "xfy", ";"),
    **_infix(1050, "xfy", "-> *->"),
    **_infix(1000, "xfy", ","),
    **_infix(975, "xfx", "::"),
    **_infix(700, "xfx", r"= \= == \== @< @> @=< @>= =.. is =:= =\= < > =< >="),
    **_infix(600, "xfy", ":"),
    **_infix(500, "yfx", r"+ - /\ \/ xor"),
    **_infix(400, "yfx", "* / // mod rem div << >>"),
    **_infix(200, "xfx", "**"),
    **_infix(200, "xfy", "^"),
}
PREFIX = {":-": 1200, "\\+": 900, "not": 900, "-": 200, "+": 200, "\\": 200}
ARGUMENT_PRIORITY = 999


def as_list(items: Iterable[Term], tail: Term = EMPTY_LIST) -> Term:
    """Build the Prolog list ``[items | tail]``."""
    for item in reversed(list(items)):
        tail = Struct(LIST_CELL[0], (item, tail))
    return tail


def split_list(term: Term) -> tuple[list[Term], Term]:
    """Take a list apart, into its items and its tail. The tail of a proper list is `EMPTY_LIST`."""
    items = []
    while isinstance(term, Struct) and term.predicate == LIST_CELL:
        item, term = term.args
        items.append(item)
    return items, term


def is_list(term: Term) -> bool:
    """Tell whether a term is a proper list."""
    return split_list(term)[1] == EMPTY_LIST


def operands(term: Term, operator: str) -> Iterator[Term]:
    """Yield the operands of a chain such as ``a, (b, c)`` from left to right. Any other term is its only operand."""
    stack = [term]
    while stack:
        term = stack.pop()
        if isinstance(term, Struct) and term.predicate == (operator, 2):
            stack.extend(reversed(term.args))
        else:
            yield term


def variables(*terms: Term) -> dict[Variable, None]:
    """List the variables of some terms in order of appearance, as the keys of a dict."""
    found: dict[Variable, None] = {}
    stack = list(reversed(terms))
    while stack:
        term = stack.pop()
        if isinstance(term, Struct):
            stack.extend(reversed(term.args))
        elif isinstance(term, Variable):
            found[term] = None
    return found


def substitute(term: Term, bindings: Bindings) -> Term:
    """Replace each variable that has a binding. The replacements are not searched for further variables."""
    if isinstance(term, Variable):
        return bindings.get(term, term)
    return instance(term, bindings) if isinstance(term, Struct) else term


def instance(struct: Struct, bindings: Bindings) -> Struct:
    """Apply `substitute` to the arguments of a `Struct`."""
    if not (struct.args and bindings):
        return struct
    return Struct(struct.name, tuple([substitute(argument, bindings) for argument in struct.args]))


def unify(left: Term, right: Term) -> dict[Variable, Term] | None:
    """Find the most general bindings that make two terms equal, or ``None`` if there are none."""
    bindings: dict[Variable, Term] = {}
    pairs = [(left, right)]
    while pairs:
        left, right = (substitute(term, bindings) for term in pairs.pop())
        if left == right:
            continue
        if isinstance(right, Variable):
            left, right = right, left
        if isinstance(left, Variable):
            if left in variables(right):
                return None
            bindings = {name: substitute(value, {left: right}) for name, value in bindings.items()} | {left: right}
        elif isinstance(left, Struct) and isinstance(right, Struct) and left.predicate == right.predicate:
            pairs.extend(zip(left.args, right.args, strict=True))
        else:
            return None
    return bindings


_NEEDS_NO_QUOTES = re.compile(r"[a-z]\w*|[-+*/\\^<>=~:?@#&]+|\[\]|!")


def written(term: Term, priority: int = ARGUMENT_PRIORITY) -> str:
    """Write a term as ProbLog does, in parentheses if its operator's priority is above ``priority``."""
    match term:
        case Variable():
            return term.name
        case Real():
            return repr(term.value)
        case int():
            return str(term)
        case str():
            return _quoted(term, '"')
    name, args = term
    if term.predicate == LIST_CELL:
        items, tail = split_list(term)
        return f"[{', '.join(map(written, items))}{'' if tail == EMPTY_LIST else f' | {written(tail)}'}]"
    if len(args) == 2 and name in INFIX:
        own, left, right = INFIX[name]
        sign = f" {name} " if name.isalpha() else f"{name} " if name in ",;" else name
        text = f"{written(args[0], left)}{sign}{written(args[1], right)}"
    elif len(args) == 1 and name in PREFIX and not name.isalpha():
        own = PREFIX[name]
        text = f"{name}{written(args[0], own)}"
    else:
        bare = _NEEDS_NO_QUOTES.fullmatch(name) or (name[:1].islower() and name.isidentifier())
        name = name if bare else _quoted(name, "'")
        return f"{name}({','.join(map(written, args))})" if args else name
    return f"({text})" if own > priority else text


def _quoted(text: str, quote: str) -> str:
    return quote + text.replace("\\", "\\\\").replace(quote, f"\\{quote}").replace("\n", "\\n") + quote


def standard_order(term: Term) -> tuple[object, ...]:
    """Give a sort key for Prolog's standard order: variables, numbers, text, then names and compound terms."""
    match term:
        case Variable():
            return 0, term.name, term.serial
        case Real():
            return 1, term.value, 0
        case int():
            return 1, term, 1
        case str():
            return 2, term
    return 3, len(term.args), term.name, *map(standard_order, term.args)

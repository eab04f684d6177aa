"""Reads ProbLog's syntax into terms, by operator precedence. `nsai.logic.program` gives the terms their meaning."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from nsai.errors import UserError
from nsai.logic.terms import ARGUMENT_PRIORITY, EMPTY_LIST, INFIX, PREFIX, Real, Struct, Term, Variable, as_list

# An operator is matched from the table, and not as any run of signs, so that `X=-1` and `0.5::\+a` need no spaces.
_SIGNS = sorted((name for name in INFIX | PREFIX if not name.isalpha() and name != ","), key=len, reverse=True)
_TOKEN = re.compile(
    rf"""(?P<space>\s+|%.*|/\*(?s:.*?)\*/)
    |(?P<unclosed>/\*)
    |(?P<real>(?:\d+|(?<![\w)\]]))\.\d+(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)
    |(?P<integer>0x[0-9a-fA-F]+|\d+)
    |(?P<word>\w+)
    |(?P<quoted>'(?:[^'\\\n]|''|\\.)*')
    |(?P<text>"(?:[^"\\\n]|""|\\.)*")
    |(?P<sign><(?=-[\d.])|{"|".join(map(re.escape, _SIGNS))}|!)
    |(?P<mark>[][(),|.])
    |(?P<unknown>.)""",
    re.VERBOSE,
)
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_CLAUSE_PRIORITY = 1200


class Place(NamedTuple):
    """Where a statement begins. One that the caller added has no line."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}, line {self.line}"

    def error(self, cause: str) -> UserError:
        """Make a `UserError` that names this place and the cause."""
        return UserError(f"{self}: {cause}")


def parse_statements(text: str, file: str) -> Iterator[tuple[Term, Place]]:
    """Yield each statement of a program, with its place. ``file`` is the name to give in errors."""
    parser = _Parser(text, file)
    while parser.token.kind != "end":
        place = Place(file, parser.token.line)
        yield parser.whole_term(), place
        parser.expect(".", "a full stop, a comma or an operator")


def parse_term(text: str, file: str = "term") -> Term:
    """Read one term with no full stop, such as ``edge(a,X)``. ``file`` is the name to give in errors."""
    parser = _Parser(text, file)
    term = parser.whole_term()
    parser.expect("", "the end of the term")
    return term


class _Token(NamedTuple):
    kind: str  # a group of `_TOKEN`, or "end"
    text: str
    line: int
    has_arguments: bool = False  # whether a parenthesis follows with no space between


def _tokens(text: str, file: str) -> Iterator[_Token]:
    line = last_line = 1
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        if kind == "space":
            line += match[0].count("\n")
        elif kind == "unclosed" or match[0] in {"'", '"'}:
            raise Place(file, line).error(f"{match[0]} is never closed.")
        elif kind == "unknown":
            raise Place(file, line).error(f"the character {match[0]!r} is not part of the language. Put it in quotes.")
        else:
            last_line = line
            yield _Token(kind, match[0], line, text.startswith("(", match.end()))
    yield from itertools.repeat(_Token("end", "", last_line))


class _Parser:
    """A precedence-climbing parser with one token of lookahead."""

    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._tokens = _tokens(text, file)
        self._anonymous_serials = itertools.count(1)
        self.token = next(self._tokens)

    def whole_term(self) -> Term:
        try:
            return self._term(_CLAUSE_PRIORITY)
        except RecursionError:
            raise Place(self._file, self.token.line).error("a term is nested too deeply.") from None

    def expect(self, text: str, description: str) -> None:
        if not self._accept(text):
            self._unexpected(description)

    def _advance(self) -> _Token:
        token, self.token = self.token, next(self._tokens)
        return token

    def _accept(self, text: str) -> bool:
        found = self.token.text == text
        if found:
            self._advance()
        return found

    def _unexpected(self, description: str) -> NoReturn:
        found = f"`{self.token.text}`" if self.token.text else "the end of the text"
        raise Place(self._file, self.token.line).error(f"expected {description}, but found {found}.")

    def _term(self, limit: int) -> Term:
        """Read the longest term whose priority is at most ``limit``."""
        left, priority = self._operand(), 0
        while (operator := INFIX.get(self.token.text)) and operator.priority <= limit and priority <= operator.left:
            name = self._advance().text
            # A chain such as `a, b, c` nests to the right. It is read in a loop, since it may be thousands long.
            chain = [left, self._term(operator.priority - 1)]
            while operator.right == operator.priority and self._accept(name):
                chain.append(self._term(operator.priority - 1))
            left, priority = chain.pop(), operator.priority
            for operand in reversed(chain):
                left = Struct(name, (operand, left))
        return left

    def _operand(self) -> Term:
        if not self._at_operand():
            self._unexpected("a term")
        kind, text, line, has_arguments = self._advance()
        if kind == "integer":
            return int(text, 16 if text.startswith("0x") else 10)
        if kind == "real":
            return Real(float(text))
        if kind == "text":
            return self._unquoted(text, line)
        if text == "(":
            term = self._term(_CLAUSE_PRIORITY)
            self.expect(")", "a closing parenthesis")
            return term
        if text == "[":
            return self._list()
        if kind == "word" and (text[0] == "_" or text[0].isupper()):
            return Variable(text, next(self._anonymous_serials) if text == "_" else 0)
        # `\+(a, b)` negates a conjunction, and `-(1 + 2)` is an ordinary operand.
        if text in PREFIX and self._at_operand() and not (has_arguments and text in "+-"):
            return self._prefixed(text)
        name = self._unquoted(text, line) if kind == "quoted" else text
        if not has_arguments:
            return Struct(name)
        self._advance()
        arguments = self._arguments()
        self.expect(")", "a comma or a closing parenthesis")
        return Struct(name, tuple(arguments))

    def _at_operand(self) -> bool:
        return self.token.kind not in {"mark", "end"} or self.token.text in {"(", "["}

    def _prefixed(self, name: str) -> Term:
        if name == "-" and self.token.kind in {"integer", "real"}:
            number = self._operand()
            if self._accept("**"):  # as in ProbLog and in mathematics, -2**2 is -4
                return Struct("-", (Struct("**", (number, self._term(INFIX["**"].right))),))
            return Real(-number.value) if isinstance(number, Real) else -number  # type: ignore[operator]
        return Struct(name, (self._term(PREFIX[name]),))

    def _arguments(self) -> list[Term]:
        arguments = [self._term(ARGUMENT_PRIORITY)]
        while self._accept(","):
            arguments.append(self._term(ARGUMENT_PRIORITY))
        return arguments

    def _list(self) -> Term:
        if self._accept("]"):
            return EMPTY_LIST
        items = self._arguments()
        tail = self._term(ARGUMENT_PRIORITY) if self._accept("|") else EMPTY_LIST
        self.expect("]", "a comma or a closing bracket")
        return as_list(items, tail)

    def _unquoted(self, text: str, line: int) -> str:
        def character(match: re.Match[str]) -> str:
            if match[0][1] not in _ESCAPES:
                raise Place(self._file, line).error(f"{match[0]} is not an escape sequence. Write a backslash as \\\\.")
            return _ESCAPES[match[0][1]]

        return re.sub(rf"\\.|{text[0] * 2}", character, text[1:-1])

"""Parses and checks the condition in a fact's ``when:``.

Python's parser reads the text, and only the forms that `Condition` lists are let through. Nothing is run as code:
`nsai.rules.tables.evaluation` interprets the resulting tree.
"""

import ast
import re
from datetime import datetime

import regex

from nsai.errors import suggestion
from nsai.io.cells import Numeral, date_orders, exact_number, is_number, read_date

MAX_LENGTH = 100_000
MAX_DEPTH = 200
FUNCTIONS = ("abs", "min", "max", "matches", "empty")

# Group 1 is a column name in backticks, and groups 2 and 3 are text in double or single quotes.
_QUOTED = r"""`([^`]*)`|(?:\br)?"((?:\\.|[^"\\])*)"|(?:\br)?'((?:\\.|[^'\\])*)'"""
# Dates, amounts and percentages may go without quotes. A % that has an operand after it is a remainder.
_UNQUOTED = (
    r"(?<![\w.])(?:(?P<date>(?:19|20)\d\d(?P<a>[-/])\d\d?(?P=a)\d\d?|\d\d?(?P<b>[-/.])\d\d?(?P=b)(?:19|20)\d\d)(?![\w.])"
    r"|(?P<amount>[$€£¥₹](?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:(?i:[kmb]|[mb]n)\b)?"
    r"|\d*\.?\d+(?:%|\s%(?!\s*[-+]))(?=\s*(?:$|[-+*/<>=!,)\]}#]|(?:and|or|not|in)\b))))"
)
_LITERALS = re.compile(f"{_QUOTED}|{_UNQUOTED}")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Mod, ast.Pow)
_TRUTHS = {"true": True, "false": False}


class Condition:
    """A checked condition over the columns of a table.

    The grammar has one method for each of its three levels::

        truth:    truth and truth | truth or truth | not truth | operand < operand (or any other comparison)
                  | operand in [constants] | matches(column, "pattern") | empty(column) | column
        operand:  "text" | true | false | number
        number:   a numeral | a date | column | -number | number + number (or - * / % **) | abs, min or max of numbers

    Attributes:
        tree: The syntax tree, in which each ``Name`` is a column. It is simplified: ``in`` has become an OR of
            equalities, ``a < b < c`` an AND of two comparisons, and text is always on the right of a comparison.
            A date that is ordered or computed with has become a ``datetime``. The ``kind`` of such a constant is its
            text, and that of a number is its `Numeral.unit`.
        columns: The columns that it reads, as it spells them.
        equalities: Each column that it compares with a text or a number by ``==``, ``!=`` or ``in``, and that value.
        matched: The columns in which it looks for a pattern.
        bounds: Each column that it orders against a number with no unit, and that number.

    Raises:
        ValueError: If the text is outside the language. The message gives the cause.
    """

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
        if "\b" in text:
            raise ValueError(r"the file's double quotes turned \b into a backspace. Write \\b, or use single quotes")
        self._backticked: dict[str, str] = {}  # the column name behind each placeholder
        self._unquoted: dict[str, ast.Constant] = {}  # and the date or amount behind each
        self.columns: list[str] = []
        self.equalities: list[tuple[str, str | float]] = []
        self.matched: list[str] = []
        self.bounds: list[tuple[str, float]] = []
        source = _LITERALS.sub(self._as_python, text)
        try:
            tree = ast.parse(f"({source}\n)", mode="eval").body  # in brackets, it may span lines
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(
                "it cannot be parsed. Use == to compare, `and`, `or` and `not` in lower case, quotes around "
                "text, backticks around a column name with spaces or symbols, "
                "and YAML's quotes around it all if it holds #"
            ) from None
        self.tree = self._truth(tree, depth=0)
        self.columns = list(dict.fromkeys(self.columns))
        if not self.columns:
            raise ValueError("it reads no column. Put backticks, not quotes, around a column's name")

    def _as_python(self, match: re.Match[str]) -> str:
        """Rewrite quoted text as a Python string literal, and any other literal as a placeholder identifier."""
        if match["date"] or match["amount"]:
            placeholder = f"__value{len(self._unquoted)}"
            self._unquoted[placeholder] = _date_or_number(match[0])
            return f" {placeholder} "
        if match[1] is not None:
            placeholder = f"__column{len(self._backticked)}"
            self._backticked[placeholder] = match[1]
            return f" {placeholder} "
        # Only an escaped quote is unescaped. Any other backslash stays, as regular expressions need.
        quote = match[0][-1]
        text = match[2] if quote == '"' else match[3]
        return repr(text.replace(f"\\{quote}", quote))

    def _truth(self, node: ast.expr, depth: int) -> ast.expr:
        """Check an expression that is true or false, and return it simplified."""
        _check_depth(depth)
        match node:
            case ast.BoolOp():
                node.values = [self._truth(value, depth + 1) for value in node.values]
            case ast.UnaryOp(op=ast.Not()):
                node.operand = self._truth(node.operand, depth + 1)
            case ast.Compare(
                ops=[ast.In() | ast.NotIn() as op],
                comparators=[ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items)],
            ) if items:
                items = [self._unquoted.get(getattr(item, "id", ""), item) for item in items]
                return self._truth(_membership_as_equalities(node.left, op, items), depth)
            case ast.Compare() if not any(isinstance(op, ast.In | ast.NotIn | ast.Is | ast.IsNot) for op in node.ops):
                sides = [self._operand(side, depth + 1) for side in (node.left, *node.comparators)]
                links = zip(sides[:-1], node.ops, sides[1:], strict=True)
                return ast.BoolOp(ast.And(), [self._comparison(left, op, right) for left, op, right in links])
            case ast.Call(func=ast.Name(id="matches"), args=[ast.Name() as column, ast.Constant(str() as pattern)]):
                _check_pattern(pattern)
                node.args[0] = named = self._column(column)
                self.matched.append(named.id)
            case ast.Call(func=ast.Name(id="empty"), args=[ast.Name() as column]):
                node.args[0] = self._column(column)
            case ast.Name(id=name) if name not in self._unquoted:
                return self._column(node)
            case _:
                expected = 'a comparison, `x in [...]`, matches(column, "pattern") or empty(column)'
                raise ValueError(self._refusal(node, expected))
        return node

    def _operand(self, node: ast.expr, depth: int) -> ast.expr:
        """Check one side of a comparison."""
        if isinstance(node, ast.Name) and node.id.lower() in _TRUTHS:
            return ast.Constant(_TRUTHS[node.id.lower()])
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return node
        return self._number(node, depth)

    def _number(self, node: ast.expr, depth: int) -> ast.expr:
        """Check an arithmetic expression. It returns a copy, since the left side of ``in`` is checked once per item."""
        _check_depth(depth)
        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e308:
                return node
            case ast.Constant(value=datetime()):
                return node
            case ast.Constant(value=str() as text) if date_orders(text.strip()) or (":" in text and is_number(text)):
                return _date_or_number(text)
            case ast.Name(id=name):
                return self._unquoted.get(name) or self._column(node)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                return ast.UnaryOp(node.op, self._number(node.operand, depth + 1))
            case ast.BinOp() if isinstance(node.op, _ARITHMETIC):
                return ast.BinOp(self._number(node.left, depth + 1), node.op, self._number(node.right, depth + 1))
            case (
                ast.Call(func=ast.Name(id="abs"), args=[_], keywords=[])
                | ast.Call(func=ast.Name(id="min" | "max"), args=[_, _, *_], keywords=[])
            ):
                return ast.Call(node.func, [self._number(argument, depth + 1) for argument in node.args], [])
        raise ValueError(self._refusal(node, "a number, a column, + - * / % **, abs, min or max"))

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
        """Check a comparison of two operands, and put any text or truth value on the right."""
        if any(isinstance(side, ast.Constant) and side.value == "" for side in (left, right)):
            raise ValueError('an empty cell is unknown, so it never equals "". Use empty(column)')
        if isinstance(op, ast.Eq | ast.NotEq):
            match (right, left) if isinstance(left, ast.Constant) else (left, right):
                case ast.Name() as column, ast.Constant(value=value) as constant:
                    if isinstance(value, str | int | float) and not isinstance(value, bool):
                        self.equalities.append((column.id, value))
                    return ast.Compare(column, [op], [constant])
        match (right, left) if isinstance(left, ast.Constant) else (left, right):
            case ast.Name(id=name), ast.Constant(value=int() | float() as bound, kind=None):
                self.bounds.append((name, bound))
        return ast.Compare(_measured(left), [op], [_measured(right)])

    def _column(self, node: ast.Name) -> ast.Name:
        """Record that the condition reads this column, and return a node with its real name."""
        name = self._backticked.get(node.id, node.id)
        self.columns.append(name)
        return ast.Name(name)

    def _refusal(self, node: ast.expr, expected: str) -> str:
        """Word the error for an expression that is not allowed here."""
        shown = re.sub(r"__column\d+", lambda name: f"`{self._backticked.get(name[0])}`", ast.unparse(node))
        shown = re.sub(r"__value\d+", lambda name: str(getattr(self._unquoted.get(name[0]), "value", "")), shown)
        hint = ""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id not in FUNCTIONS:
            hint = suggestion(node.func.id, FUNCTIONS)
        return f"expected {expected}, not {shown[:60]}.{hint}".rstrip(".")


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def _check_pattern(pattern: str) -> None:
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None


def _membership_as_equalities(left: ast.expr, op: ast.cmpop, items: list[ast.expr]) -> ast.expr:
    """Rewrite ``x in [a, b]`` as ``x == a or x == b``, and ``not in`` as the negation of that."""
    if any(isinstance(item, ast.Name) and item.id.lower() not in _TRUTHS for item in items):
        raise ValueError("a list holds numbers and quoted text, not columns")
    any_equal = ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Eq()], [item]) for item in items])
    return any_equal if isinstance(op, ast.In) else ast.UnaryOp(ast.Not(), any_equal)


def _measured(operand: ast.expr) -> ast.expr:
    """Return an operand that is ordered, or compared with arithmetic, as a number or a date."""
    if not (isinstance(operand, ast.Constant) and isinstance(operand.value, str | bool)):
        return operand
    text = str(operand.value).strip()
    if not date_orders(text) and not is_number(text):
        raise ValueError(
            "text and truth values can only be compared with a column, by == or !=. Write a date as 2024-12-31"
        )
    return _date_or_number(text)


def _date_or_number(text: str) -> ast.Constant:
    """A rule file writes its numbers with a decimal point, and its dates so that they can be read in only one way."""
    if numeral := Numeral.parse(text):
        return ast.Constant(exact_number(text, "."), numeral.unit)
    try:
        return ast.Constant(read_date(text.strip()), text.strip())  # type: ignore[arg-type]
    except ValueError:
        raise ValueError(f"the date {text!r} is ambiguous or does not exist. Write it as 2024-12-31") from None

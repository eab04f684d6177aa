"""The language of ``when:``. Python's parser reads it, and only the forms below are let through; nothing is run."""

import ast
import re

import regex

from nsai.errors import suggestion

MAX_LENGTH = 100_000
MAX_DEPTH = 200
FUNCTIONS = ("abs", "min", "max", "matches", "empty")

_QUOTED = re.compile(r"""`([^`]*)`|(?:\br)?"((?:\\.|[^"\\])*)"|(?:\br)?'((?:\\.|[^'\\])*)'""")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Mod, ast.Pow)
_TRUTHS = {"true": True, "false": False}


class Condition:
    """A checked condition. Raises ``ValueError`` with the cause for anything outside the language.

    Attributes:
        tree: Its syntax, in which each ``Name`` is a column.
        columns: The columns that it reads, as it spells them.
    """

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
        if "\b" in text:
            raise ValueError(r"the file's double quotes turned \b into a backspace. Write \\b, or use single quotes")
        self._backticked: dict[str, str] = {}
        self.columns: list[str] = []
        try:
            tree = ast.parse(f"({_QUOTED.sub(self._unquoted, text)}\n)", mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(
                "it cannot be parsed. Use == to compare, `and`, `or` and `not` in lower case, quotes around "
                "text, backticks around a column name with spaces or symbols, "
                "and YAML's quotes around it all if it holds #"
            ) from None
        self.tree = self._truth(tree, 0)
        self.columns = list(dict.fromkeys(self.columns))
        if not self.columns:
            raise ValueError("it reads no column. Put backticks, not quotes, around a column's name")

    def _unquoted(self, match: re.Match[str]) -> str:
        if match[1] is None:  # a backslash stays one, as regular expressions need
            quote = match[0][-1]
            return repr(match[match.lastindex or 0].replace(f"\\{quote}", quote))
        self._backticked[name := f"__column{len(self._backticked)}"] = match[1]
        return f" {name} "

    def _truth(self, node: ast.expr, depth: int) -> ast.expr:
        match node:
            case _ if depth > MAX_DEPTH:
                raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
            case ast.BoolOp():
                node.values = [self._truth(value, depth + 1) for value in node.values]
            case ast.UnaryOp(op=ast.Not()):
                node.operand = self._truth(node.operand, depth + 1)
            case ast.Compare(
                ops=[ast.In() | ast.NotIn() as op],
                comparators=[ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items)],
            ) if items:
                if any(isinstance(item, ast.Name) and item.id.lower() not in _TRUTHS for item in items):
                    raise ValueError("a list holds numbers and quoted text, not columns")
                either = ast.BoolOp(ast.Or(), [ast.Compare(node.left, [ast.Eq()], [item]) for item in items])
                return self._truth(either if isinstance(op, ast.In) else ast.UnaryOp(ast.Not(), either), depth)
            case ast.Compare() if not any(isinstance(op, ast.In | ast.NotIn | ast.Is | ast.IsNot) for op in node.ops):
                sides = [self._operand(side, depth + 1) for side in (node.left, *node.comparators)]
                pairs = zip(sides, node.ops, sides[1:], strict=False)
                return ast.BoolOp(ast.And(), [_comparison(*pair) for pair in pairs])
            case ast.Call(func=ast.Name(id="matches"), args=[ast.Name() as column, ast.Constant(str() as pattern)]):
                try:
                    regex.compile(pattern)
                except (regex.error, RecursionError) as error:
                    raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None
                node.args[0] = self._column(column)
            case ast.Call(func=ast.Name(id="empty"), args=[ast.Name() as column]):
                node.args[0] = self._column(column)
            case ast.Name():
                return self._column(node)
            case _:
                raise ValueError(
                    self._refusal(node, 'a comparison, `x in [...]`, matches(column, "pattern") or empty(column)')
                )
        return node

    def _operand(self, node: ast.expr, depth: int) -> ast.expr:
        if isinstance(node, ast.Name) and node.id.lower() in _TRUTHS:
            return ast.Constant(_TRUTHS[node.id.lower()])
        return node if isinstance(node, ast.Constant) and isinstance(node.value, str) else self._number(node, depth)

    def _number(self, node: ast.expr, depth: int) -> ast.expr:
        """A checked copy: the left side of ``in`` is met once for each item."""
        match node:
            case _ if depth > MAX_DEPTH:
                raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e308:
                return node
            case ast.Name():
                return self._column(node)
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

    def _column(self, node: ast.Name) -> ast.Name:
        self.columns.append(name := self._backticked.get(node.id, node.id))
        return ast.Name(name)

    def _refusal(self, node: ast.expr, expected: str) -> str:
        shown = re.sub(r"__column\d+", lambda name: f"`{self._backticked.get(name[0])}`", ast.unparse(node))
        called = node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None
        hint = suggestion(called, FUNCTIONS) if called and called not in FUNCTIONS else ""
        return f"expected {expected}, not {shown[:60]}.{hint}".rstrip(".")


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    if any(isinstance(side, ast.Constant) and side.value == "" for side in (left, right)):
        raise ValueError('an empty cell is unknown, so it never equals "". Use empty(column)')
    worded = [isinstance(side, ast.Constant) and isinstance(side.value, str | bool) for side in (left, right)]
    if any(worded) and not (isinstance(op, ast.Eq | ast.NotEq) and isinstance(right if worded[0] else left, ast.Name)):
        raise ValueError("text and truth values can only be compared with a column, by == or !=. Dates count as text")
    return ast.Compare(right, [op], [left]) if worded[0] else ast.Compare(left, [op], [right])

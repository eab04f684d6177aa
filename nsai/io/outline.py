"""Text that is safe to print in a terminal: lines, JSON, YAML and trees, with their control characters escaped."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import yaml

MAX_DEPTH = 24  # at three columns per level, deeper lines would wrap

# All but tab and newline of C0, then DEL and C1, the line and paragraph separators, and Unicode's Bidi_Control.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


def printable_lines(text: str) -> str:
    """Replace control characters by their escape sequences, so that a terminal does not obey them.

    Newlines and tabs stay.
    """
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def printable(text: str) -> str:
    """Escape control characters as `printable_lines` does, and also newlines and tabs."""
    return printable_lines(text).replace("\n", r"\n").replace("\t", r"\t")


def printable_json(text: str) -> str:
    """Escape the control characters that JSON allows in a string. The result reads back as the same values."""
    if text.isascii() and "\x7f" not in text:  # which is far quicker than the search
        return text
    return _CONTROL.sub(lambda match: json.dumps(match[0])[1:-1], text)


def printable_yaml(content: Any, **options: Any) -> str:
    """Write YAML that has no raw control character, and reads back as the same values. ``options`` go to PyYAML."""
    text = yaml.dump(content, allow_unicode=True, **options)
    # PyYAML takes some control characters for letters, and can only escape them along with all that is not ASCII.
    return yaml.dump(content, **options) if _CONTROL.search(text) else text


class _Branch(NamedTuple):
    """A node that is still to be drawn."""

    node: Any
    prefix: str  # of its own line
    indent: str  # of the lines below it
    depth: int


def outline(root: Any, expand: Callable[[Any], tuple[str, Sequence[Any]]]) -> Iterator[str]:
    """Draw a tree in the style of the ``tree`` command.

    What lies deeper than `MAX_DEPTH` is continued afterwards, from the left margin. Otherwise the indentation of a
    long chain would grow with the square of its length.

    Args:
        root: The top node.
        expand: Returns a node's text and its children. It is called once per node, in the order of the lines.

    Yields:
        One line per node, depth first, and a second one for a node that is continued.
    """
    parts = deque([expand(root)])
    while parts:
        line, children = parts.popleft()
        yield printable(line)
        stack = _branches(children, indent="", depth=1)
        while stack:
            branch = stack.pop()
            line, children = expand(branch.node)
            if children and branch.depth == MAX_DEPTH:
                parts.append((f"{line}  (continued)", children))
                line += "  (continued below)"
            else:
                stack += _branches(children, branch.indent, branch.depth + 1)
            yield branch.prefix + printable(line)


def _branches(children: Sequence[Any], indent: str, depth: int) -> list[_Branch]:
    """List the children from the last to the first, as a stack needs them."""
    last = [_Branch(child, indent + "└─ ", indent + "   ", depth) for child in children[-1:]]
    return last + [_Branch(child, indent + "├─ ", indent + "│  ", depth) for child in reversed(children[:-1])]

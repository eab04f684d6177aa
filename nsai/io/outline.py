"""Draw trees as plain text that is safe to print in a terminal."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Replace control characters by their escape sequences, so that a terminal does not obey them."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """Escape control characters as `printable` does, but keep the line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def outline(root: Any, expand: Callable[[Any], tuple[str, Sequence[Any]]]) -> Iterator[str]:
    """Draw a tree in the style of the ``tree`` command.

    Args:
        root: The top node.
        expand: Returns a node's text and its children.

    Yields:
        One line per node, depth first.
    """
    # A tree may be deeper than Python's recursion limit, so this keeps its own stack. An entry is a node, the prefix
    # of its own line, and the indentation of the lines below it.
    stack = [(root, "", "")]
    while stack:
        node, prefix, indent = stack.pop()
        line, children = expand(node)
        yield prefix + printable(line)
        for from_last, child in enumerate(reversed(children)):
            if from_last == 0:
                stack.append((child, indent + "└─ ", indent + "   "))
            else:
                stack.append((child, indent + "├─ ", indent + "│  "))

"""Trees drawn as plain text."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """With control characters spelled out, so that a terminal does not obey them."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def outline(root: Any, expand: Callable[[Any], tuple[str, Sequence[Any]]]) -> Iterator[str]:
    """``expand`` gives a node's line and its children. There is no recursion, since a tree may be deep."""
    stack = [(root, "", "")]
    while stack:
        node, branch, indent = stack.pop()
        line, children = expand(node)
        yield branch + printable(line)
        for number, child in enumerate(reversed(children)):
            stack.append((child, indent + ("├─ " if number else "└─ "), indent + ("│  " if number else "   ")))

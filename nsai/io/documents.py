"""YAML and JSON documents as people write them, with the line of every value."""

import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from nsai.errors import UserError
from nsai.io.text import read_text

MAX_DEPTH = 32
MAX_ALIASED_VALUES = 1_000_000

Place = tuple[str | int, ...]

_NUMBER = re.compile(r"[-+]?(?:(?P<whole>[0-9]+)|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)")
_WORDS = {"true": True, "false": False, "null": None, ".inf": math.inf, "-.inf": -math.inf}
_SURROGATE_PAIR = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)


@dataclass
class Document:
    """By default every scalar but null stays text, so that YAML cannot turn ``no`` or ``007`` into something else.

    Attributes:
        content: Nested dicts, lists and strings.
        lines: The line of the value at each path of keys and positions.
        repeated: Keys that a mapping gives again, each with the line of the repeat.
    """

    content: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    repeated: list[tuple[Any, int]] = field(default_factory=list)

    def line(self, place: Place) -> int | None:
        """Of the value, or else of the nearest thing that holds it."""
        return next((self.lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in self.lines), None)


def read_document(path: Path, typed: bool = False) -> Document:
    """If ``typed``, unquoted numbers, ``true`` and ``false`` are read as in YAML 1.2, in which ``no`` is text."""
    # JSON writes a character past U+FFFF as two escapes, which YAML refuses.
    text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), read_text(path))
    builder = _Builder(typed)
    try:
        for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            builder.take(event)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        cause = str(getattr(error, "problem", error)).splitlines()[0]
        raise UserError(
            f"{path}{place}: {cause}. Indent with spaces, and quote any text that starts with a backtick or holds ': '."
        ) from None
    except ValueError as error:
        raise UserError(f"{path}, line {builder.line}: {error}.") from None
    return builder.document


@dataclass
class _Open:
    value: Any
    place: Place
    anchor: str | None
    values_before: int
    key: Any = None


class _Builder:
    """Works from parser events, so that depth and aliases are bounded before anything is expanded."""

    def __init__(self, typed: bool) -> None:
        self.document, self.line, self._typed = Document(), 1, typed
        self._open: list[_Open] = []
        self._anchors: dict[str | None, tuple[Any, int]] = {}
        self._values = self._aliased = 0

    def take(self, event: Any) -> None:
        self.line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else self._unquoted(event.value)
            self._anchors[event.anchor] = value, 1
            self._add(value)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) == MAX_DEPTH:
                raise ValueError(f"nested more than {MAX_DEPTH} deep")
            collection: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Open(collection, self._add(collection), event.anchor, self._values))
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = self._open.pop()
            if isinstance(closed.value, dict) and isinstance(closed.value.get("<<"), dict):
                closed.value.update(closed.value.pop("<<") | closed.value)
            self._anchors[closed.anchor] = closed.value, self._values - closed.values_before + 1
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(f"*{event.anchor} names no earlier anchor")
            value, size = self._anchors[event.anchor]
            self._values, self._aliased = self._values + size, self._aliased + size
            if self._aliased > MAX_ALIASED_VALUES:
                raise ValueError(f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
            self._add(value)

    def _unquoted(self, text: str) -> Any:
        if text in ("", "~", "null"):
            return None
        if not self._typed:
            return text
        if number := _NUMBER.fullmatch(text):
            return int(text) if number["whole"] else float(text)
        return _WORDS.get(text.lower(), text)

    def _add(self, value: Any) -> Place:
        self._values += 1
        place: Place = ()
        if not self._open:
            if self.document.content is not None and value is not None:
                raise ValueError("a second document starts here; keep one a file")
            self.document.content = self.document.content if value is None else value
        elif isinstance((parent := self._open[-1]).value, list):
            place = (*parent.place, len(parent.value))
            parent.value.append(value)
        elif parent.key is None:
            if not isinstance(value, str | int | float):
                raise ValueError("a key must be plain text")
            if value in parent.value:
                self.document.repeated.append((value, self.line))
            parent.key, place = value, (*parent.place, str(value))
        else:
            place = (*parent.place, parent.key)
            parent.value[parent.key], parent.key = value, None
        self.document.lines.setdefault(place, self.line)
        return place

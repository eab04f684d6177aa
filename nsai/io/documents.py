"""YAML and JSON documents as people write them, with size limits and the line of every value.

PyYAML parses the text with libyaml, and resolves its tags and aliases. This module gives it YAML 1.2's rules for
unquoted values in place of YAML 1.1's, by which ``no`` would be false and ``010`` would be eight. ruamel.yaml has
those rules, but its C parser refuses ``{root: s3://runs}``, and its Python parser is many times slower.
"""

import json
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import yaml
from yaml import CSafeLoader, MappingNode, Node, ScalarNode, SequenceNode
from yaml.composer import Composer, ComposerError

from nsai.errors import UserError
from nsai.io.garbage import paused_garbage_collector
from nsai.io.text import read_text, without_fences

MAX_DEPTH = 32
MAX_ALIASED_VALUES = 1_000_000

Place = tuple[str | int, ...]
"""The keys and list positions that lead from the top of a document to a value."""

_TAG = "tag:yaml.org,2002:"
_NULL, _STR, _BOOL, _INT, _FLOAT = (_TAG + name for name in ("null", "str", "bool", "int", "float"))
_COLLECTION_TAGS = {SequenceNode: _TAG + "seq", MappingNode: _TAG + "map"}
_WORD_TAGS = {"": _NULL, "~": _NULL, "null": _NULL}
_TYPED_WORD_TAGS = _WORD_TAGS | {"true": _BOOL, "false": _BOOL, ".inf": _FLOAT, "-.inf": _FLOAT}
_NUMBER = re.compile(r"[-+]?(?:(?P<whole>[0-9]+)|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)")
_SURROGATE_PAIR = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)


@dataclass
class Document:
    """The content of a YAML or JSON file, and where each part of it was written.

    Attributes:
        content: Nested dicts, lists and scalars.
        lines: The line on which each value, or its key, is written.
        repeated: The keys that a mapping gives again, each with the line of the repeat. The last value is kept.
    """

    content: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    repeated: list[tuple[Any, int]] = field(default_factory=list)

    def line(self, place: Place) -> int | None:
        """Return the line of the value at ``place``, or, if none is written there, of the nearest value around it."""
        while place and place not in self.lines:
            place = place[:-1]
        return self.lines.get(place)


def read_document(path: Path, typed: bool = False, encoding: str | None = None) -> Document:
    """Read a YAML or JSON file, as `parse_document` does. Any mistake in it raises a `UserError` with its line."""
    text = without_fences(read_text(path, encoding))
    try:
        # A config's paths must stay as they are. Elsewhere, a name is the same however its accents are encoded.
        return parse_document(text if typed else unicodedata.normalize("NFC", text), typed)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = str(getattr(error, "problem", error)).splitlines()[0]
        if isinstance(error, _ContentError | yaml.constructor.ConstructorError):
            raise UserError(f"{where}: {problem}.") from None
        raise UserError(
            f"{where}: {problem}. Indent with spaces, and quote any text that starts with a backtick or holds ': '."
        ) from None


def parse_document(text: str, typed: bool = False) -> Document:
    """Parse YAML or JSON text.

    Args:
        text: One document.
        typed: Whether unquoted decimal numbers, ``true`` and ``false`` are converted. If not, every scalar but null
            stays text, so that an id such as ``007`` is kept as it was written.

    Raises:
        yaml.YAMLError: If the text is not YAML, or is past `MAX_DEPTH` or `MAX_ALIASED_VALUES`.
    """
    # JSON writes a character past U+FFFF as two escapes, which libyaml refuses.
    text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)
    with paused_garbage_collector():
        return _load(text, _TypedLoader if typed else _TextLoader)


def reads_as_text(unquoted: str) -> bool:
    """Whether this value stays text in a typed document when it has no quotes around it."""
    return _typed_tag(unquoted) == _STR


def _typed_tag(unquoted: str) -> str:
    if number := _NUMBER.fullmatch(unquoted):
        return _INT if number["whole"] else _FLOAT
    return _TYPED_WORD_TAGS.get(unquoted.lower(), _STR)


def _load(text: str, loader_class: "type[_TextLoader]") -> Document:
    loader = loader_class(text)
    try:
        root = _only_root(loader)
    except ComposerError:  # YAML lets an anchor's name be used again, which the fast composer refuses.
        root = _only_root(_AnchorReusingComposer(loader_class(text)))
    if root is None:
        return Document()
    survey = _Survey(loader)
    survey.visit(root, (), root)
    return Document(loader.construct_document(root), survey.lines, survey.repeated)


class _ContentError(yaml.MarkedYAMLError):
    """Well-formed YAML that nsai does not take."""

    def __init__(self, problem: str, node: Node) -> None:
        super().__init__(problem=problem, problem_mark=node.start_mark)


class _TextLoader(CSafeLoader):
    """Reads every scalar but null as text. A tag without a constructor is ignored, so no tag can create an object."""

    yaml_constructors: ClassVar[dict[Any, Any]] = {_NULL: CSafeLoader.construct_yaml_null}
    yaml_multi_constructors: ClassVar[dict[Any, Any]] = {}
    _depth = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        """Return the tag of a node that has none written."""
        if kind is not ScalarNode:
            return _COLLECTION_TAGS[kind]
        is_unquoted = implicit[0]
        return _WORD_TAGS.get(value, _STR) if is_unquoted else _STR

    def descend_resolver(self, parent: Any, index: Any) -> None:
        """The composer calls this before each node. It recurses in C, where unbounded nesting would crash Python."""
        if self._depth > MAX_DEPTH:
            raise _ContentError(f"nested more than {MAX_DEPTH} deep", parent)
        self._depth += 1

    def ascend_resolver(self) -> None:
        self._depth -= 1

    def construct_object(self, node: Node, deep: bool = False) -> Any:
        if node.tag == _STR and isinstance(node, ScalarNode):  # most nodes, which need none of PyYAML's bookkeeping
            return node.value
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError):  # such as `!!int abc`
            raise _ContentError(f"{node.value!r} is not a valid {node.tag.removeprefix(_TAG)}", node) from None

    def construct_mapping(self, node: MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Own keys win over merged ones, and earlier merged mappings over later ones.

        PyYAML 6.0.5 gets that order wrong for ``<<: [*a, *b]`` where ``b`` itself merges ``a``.
        """
        mapping = {self.construct_object(key): self.construct_object(value) for key, value in node.value}
        if "<<" not in mapping:
            return mapping
        sources = mapping["<<"] if isinstance(mapping["<<"], list) else [mapping["<<"]]
        if sources and all(isinstance(source, dict) for source in sources):  # Otherwise `<<` is an ordinary key.
            del mapping["<<"]
            for source in sources:
                mapping |= {key: value for key, value in source.items() if key not in mapping}
        return mapping


class _TypedLoader(_TextLoader):
    """Also reads decimal numbers, ``true`` and ``false``."""

    yaml_constructors = _TextLoader.yaml_constructors | {
        _BOOL: CSafeLoader.construct_yaml_bool,
        _INT: lambda loader, node: int(loader.construct_scalar(node)),  # PyYAML's own reads 010 as octal
        _FLOAT: CSafeLoader.construct_yaml_float,
    }

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        if kind is ScalarNode and implicit[0]:
            return _typed_tag(value)
        return super().resolve(kind, value, implicit)


class _AnchorReusingComposer(Composer):
    """PyYAML's slower composer over a loader's events, changed so that an alias means the latest anchor of its name."""

    def __init__(self, loader: _TextLoader) -> None:
        super().__init__()
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def compose_node(self, parent: Node | None, index: Node | int | None) -> Node:
        if not self.check_event(yaml.AliasEvent):
            self.anchors.pop(self.peek_event().anchor, None)
        return super().compose_node(parent, index)


class _Survey:
    """Notes lines and repeated keys, and bounds what aliases expand to, before anything is built from the nodes."""

    def __init__(self, loader: _TextLoader) -> None:
        self.lines: dict[Place, int] = {}
        self.repeated: list[tuple[Any, int]] = []
        self._loader = loader
        self._sizes: dict[Node, int | None] = {}  # None while the collection's own children are being visited
        self._aliased_values = 0

    def visit(self, node: Node, place: Place, written_at: Node) -> int:
        """Survey a node and those under it, and return how many values it holds once its aliases are expanded."""
        self.lines.setdefault(place, written_at.start_mark.line + 1)
        if isinstance(node, ScalarNode):
            return 1
        if node in self._sizes:  # An alias is the same node again.
            return self._visit_alias(node)
        self._sizes[node] = None
        size = self._visit_mapping(node, place) if isinstance(node, MappingNode) else self._visit_list(node, place)
        self._sizes[node] = size
        return size

    def _visit_list(self, sequence: Node, place: Place) -> int:
        size = 1
        for position, item in enumerate(sequence.value):
            size += self.visit(item, (*place, position), item)
        return size

    def _visit_mapping(self, mapping: Node, place: Place) -> int:
        size = 1
        keys = set()
        for key_node, value_node in mapping.value:
            if not isinstance(key_node, ScalarNode) or key_node.tag == _NULL:
                raise _ContentError("a key must be plain text", key_node)
            key = self._loader.construct_object(key_node)
            if key in keys:
                self.repeated.append((key, key_node.start_mark.line + 1))
            keys.add(key)
            size += 1 + self.visit(value_node, (*place, key), key_node)
        return size

    def _visit_alias(self, node: Node) -> int:
        size = self._sizes[node]
        if size is None:
            raise _ContentError("an alias stands inside its own anchor", node)
        self._aliased_values += size
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise _ContentError(f"aliases expand to more than {MAX_ALIASED_VALUES:,} values", node)
        return size


def _only_root(composer: Any) -> Node | None:
    """Return the top node of the one document. Empty documents, as after a closing ``---``, do not count."""
    root = None
    while composer.check_node():
        node = composer.get_node()
        if node.tag == _NULL:
            continue
        if root is not None:
            raise _ContentError("a second document starts here; keep one per file", node)
        root = node
    return root

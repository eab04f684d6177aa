"""Settings as text, in a way that reads back as the same values."""

import re
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace

from nsai.errors import UserError, require
from nsai.io.documents import read_document

_SCALARS = str, int, float, bool, type(None)


class _Dumper(yaml.SafeDumper):
    """Also quotes the texts that only other versions of YAML would take for numbers or words, such as 1e3."""


_Dumper.add_implicit_resolver("!quoted", re.compile(r"([-+]?[\d_.]+(e[-+]?\d+)?|true|false|null)$", re.I), None)


def read_config(path: Path) -> dict[str, Any]:
    document = read_document(path, typed=True)
    for key, line in document.repeated:
        raise UserError(f"{path}, line {line}: the key {key!r} stands twice. Keep one.")
    require(isinstance(document.content, dict), f"{path} must hold settings under `model:`, `data:` and `trainer:`.")
    return document.content


def as_text(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def as_parsed(dumped: Any, parsed: Any) -> Any:
    """jsonargparse's dump, with plain values as they were. In an untyped list, it turns "1" into 1."""
    if _is_plain(parsed):
        return parsed
    if isinstance(dumped, dict) and isinstance(parsed, Namespace | dict):
        return {key: as_parsed(value, parsed[key]) if key in parsed else value for key, value in dumped.items()}
    if isinstance(dumped, list) and isinstance(parsed, list | tuple):
        return list(map(as_parsed, dumped, parsed))
    return dumped


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, [*value, *value.values()]))
    return all(map(_is_plain, value)) if type(value) is list else type(value) in _SCALARS

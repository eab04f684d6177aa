"""Reading and writing settings. Configs, flags and a run's ``config.yaml`` all follow the same YAML rules."""

from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace

from nsai.errors import UserError, require
from nsai.io.documents import parse_document, read_document, reads_as_text
from nsai.io.outline import printable_yaml


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either nsai or a YAML 1.1 reader would take for another type, such as 1e3 and no."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if reads_as_text(text) else "'")


_Dumper.add_representer(str, _Dumper.represent_text)


def read_config(path: Path) -> dict[str, Any]:
    """Read a config file. Raises `UserError` if it is not a mapping of settings, or repeats a key."""
    document = read_document(path, typed=True)
    if document.repeated:
        key, line = document.repeated[0]
        raise UserError(f"{path}, line {line}: the key {key!r} stands twice. Keep one.")
    require(isinstance(document.content, dict), f"{path} must hold settings under `model:`, `data:` and `trainer:`.")
    trainer = document.content.get("trainer", {})
    require(isinstance(trainer, dict | str | None), f"{path}: `trainer:` must hold settings, such as `max_epochs: 3`.")
    return document.content


def read_value(text: str) -> Any:
    """Read the value of a flag as it would be read in a config.

    jsonargparse also calls this on the text settings of a config. It keeps the text if this raises `yaml.YAMLError`.
    """
    document = parse_document(text, typed=True)
    if _is_text_with_braces_or_colon(text, document.content):
        return text
    if document.repeated:
        key, _ = document.repeated[0]
        raise UserError(f"The key {key!r} stands twice in {text}. Keep one.")
    return document.content


def as_text(settings: dict[str, Any]) -> str:
    """Write settings as YAML that reads back as the same values."""
    return printable_yaml(settings, Dumper=_Dumper, sort_keys=False)


def as_parsed(dumped: Any, parsed: Any) -> Any:
    """Put the plain values of the ``parsed`` settings back into jsonargparse's dump of them.

    While it dumps an argument that has no type annotation, jsonargparse reads each string in it again, whatever the
    loader, so that ``["1"]`` would be saved as ``[1]``.
    """
    if _is_plain(parsed):
        return parsed
    if isinstance(dumped, dict) and isinstance(parsed, Namespace | dict):
        return {key: as_parsed(value, parsed[key]) if key in parsed else value for key, value in dumped.items()}
    if isinstance(dumped, list) and isinstance(parsed, list | tuple):
        return list(map(as_parsed, dumped, parsed))
    return dumped


def _is_text_with_braces_or_colon(text: str, content: Any) -> bool:
    """YAML takes a file name template such as ``{epoch}``, or a prefix such as ``answer:``, for keys without values."""
    if not isinstance(content, dict) or not content:
        return False
    has_no_values = all(value is None for value in content.values())
    return has_no_values and (":" not in text or text.rstrip().endswith(":"))


def _is_plain(value: Any) -> bool:
    """Whether YAML can hold the value as it is. Subclasses, such as enums, need jsonargparse's conversion."""
    if type(value) is dict:
        return all(_is_plain(key) and _is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_plain, value))
    return type(value) in (str, int, float, bool, type(None))

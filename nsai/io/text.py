"""Text files, in whatever encoding they were saved."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import chardet

from nsai.errors import UserError
from nsai.io.outline import printable_json

_SAMPLE_BYTES = 4_000_000
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str)


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The file's lines, each ending in a plain newline but perhaps the last."""
    if encoding is None:
        with path.open("rb") as file:
            # Not ASCII, which the rest of a long file may belie.
            encoding = chardet.detect(
                file.read(_SAMPLE_BYTES),
                max_bytes=_SAMPLE_BYTES,
                encoding_era=chardet.EncodingEra.MODERN_WEB,
                exclude_encodings=["ascii"],
            )["encoding"]
    if encoding is None:
        raise UserError(f"{path} is not a text file.")
    try:
        with path.open(encoding=encoding) as file:
            yield file.readline().removeprefix("\ufeff")
            yield from file
    except (UnicodeError, LookupError) as error:
        raise UserError(
            f"{path} cannot be read as {encoding} ({error}). Save it as UTF-8, or set the `encoding` option."
        ) from None


def read_text(path: Path, encoding: str | None = None) -> str:
    return "".join(read_lines(path, encoding))


def json_line(record: Any) -> bytes:
    return printable_json(_ENCODER.encode(record)).encode(errors="backslashreplace") + b"\n"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} stands twice")
    return record


def read_json_lines(path: Path, encoding: str | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's number and object. Blank lines are passed over."""
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise UserError(f"{path}, line {number}: not JSON ({cause}). Write one object a line.") from None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}: expected an object in braces. Write one object a line.")
        yield number, record

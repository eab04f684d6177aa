"""Text files and JSON Lines. An encoding is never guessed, because a wrong guess garbles text without any sign."""

import codecs
import contextlib
import gzip
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from nsai.errors import UserError
from nsai.io.outline import printable_json

ENCODING_VARIABLE = "NSAI_ENCODING"
"""Holds the command line's ``--encoding``, where the processes of other devices and of data loaders see it too."""

ENCODING_HELP = "that of any file which is not in UTF-8 and has no byte-order mark, such as cp1252"

_BLOCK = 2**20
_BYTE_ORDER_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_REMEDY = (
    "Save it as UTF-8, or set the `encoding` option. Likely values: --encoding cp1252 (Western Europe and the "
    "Americas), cp1250 (Central Europe), cp1251 (Cyrillic), gbk or big5 (Chinese), cp932 (Japanese), cp949 (Korean), "
    "mac_roman, utf-16-le."
)
_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = (b"PK\3\4", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")  # zip, bzip2, xz, zstd, 7z
_FENCED = re.compile(r"(\s*)```\w* *(\n.*\n)```\s*", re.DOTALL)
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str)


def assume_encoding(encoding: str | None) -> None:
    """From now on, read in this encoding every file that is not in UTF-8 and is given no encoding of its own."""
    if encoding:
        os.environ[ENCODING_VARIABLE] = _checked(encoding)


@contextlib.contextmanager
def encoding_scope() -> Iterator[None]:
    """Undo any `assume_encoding` at the end of the block."""
    before = os.environ.get(ENCODING_VARIABLE, "")
    try:
        yield
    finally:
        os.environ[ENCODING_VARIABLE] = before


@contextlib.contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a text file, and turn a failure to decode it into a `UserError` that names the line and the option.

    Args:
        path: The file, which may be compressed with gzip.
        encoding: Its encoding, unless it has a byte-order mark or clearly is UTF-8. So one setting serves a rule file
            in UTF-8 beside a table from Excel.
    """
    stated = encoding or os.environ.get(ENCODING_VARIABLE)
    stated = stated and _checked(stated)
    chosen = stated or "utf-8-sig"
    try:
        if path.is_file():  # a pipe can be read only once
            chosen = _encoding_of(path, stated)
        with _open(path, "rt", encoding=chosen) as file:
            yield file
    except UnicodeError:
        name = chosen.removesuffix("-sig").replace("utf", "UTF")
        raise UserError(f"{path}{_first_undecodable_line(path, chosen)} cannot be read as {name}. {_REMEDY}") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} is a damaged gzip file ({error}). Copy or compress it again.") from None


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield the file's lines, each ending in a plain newline but perhaps the last. See `open_text`."""
    with open_text(path, encoding) as file:
        yield from file


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return the whole text of a file. See `open_text`."""
    with open_text(path, encoding) as file:
        return file.read()


def without_fences(text: str) -> str:
    """Blank the Markdown fences around text that was copied from a web page. Line numbers stay as they were."""
    return match[1] + match[2] if (match := _FENCED.fullmatch(text)) else text


def json_line(record: Any) -> bytes:
    """Return a record as one line of JSON, in UTF-8."""
    return printable_json(_ENCODER.encode(record)).encode(errors="backslashreplace") + b"\n"


def read_json_lines(path: Path, encoding: str | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each line's number and object. Blank lines and Markdown fences are passed over."""
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if not line.strip() or line.startswith("```"):
            continue
        try:
            record = json.loads(line, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise UserError(f"{path}, line {number}: not JSON ({cause}). Write one object a line.") from None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}: expected an object in braces. Write one object a line.")
        yield number, record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} stands twice")
    return record


def _checked(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, UnicodeError):
        raise UserError(f"There is no encoding {encoding!r}.{_REMEDY.partition('option.')[2]}") from None
    return encoding


def _open(path: Path, mode: str, **options: Any) -> Any:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_GZIP)) == _GZIP:
                return gzip.open(path, mode, **options)
    return path.open(mode, **options)


def _encoding_of(path: Path, stated: str | None) -> str:
    with _open(path, "rb") as file:
        start = file.read(4096)
    if start.startswith(_OTHER_ARCHIVES):
        raise UserError(f"{path} is an archive, not text. Unpack it, or if it is a workbook, name it .xlsx.")
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    chosen = stated if stated and not _is_clearly_utf8(path, stated) else "utf-8"
    # UTF-16 without its mark would pass for UTF-8, with a NUL beside each letter.
    if b"\0" in start and b"\0" not in "a".encode(chosen):
        likely = "utf-16-le" if start.index(b"\0") % 2 else "utf-16-be"
        raise UserError(
            f"{path} holds NUL bytes, so it is not text in {chosen}. If it is UTF-16 with no byte-order mark, set the "
            f"`encoding` option: --encoding {likely}."
        )
    return chosen


def _is_clearly_utf8(path: Path, rival: str) -> bool:
    """Whether the file is valid UTF-8, with characters that text in the rival encoding would not form by chance."""
    # A short Chinese word in GBK, say, can be a valid two-byte sequence.
    is_multibyte = bool("中".encode(rival, errors="ignore"))
    telling = re.compile(r"[^\0-\u07ff]" if is_multibyte else r"[^\0-\x7f]")
    found = False
    try:
        with _open(path, "rt", encoding="utf-8") as file:
            while block := file.read(_BLOCK):
                found = found or (not block.isascii() and telling.search(block) is not None)
    except UnicodeError:
        return False
    return found


def _first_undecodable_line(path: Path, encoding: str) -> str:
    if not path.is_file():
        return ""
    with contextlib.suppress(UnicodeError), _open(path, "rt", encoding=encoding, errors="replace") as file:
        return next((f", line {number}" for number, line in enumerate(file, start=1) if "\ufffd" in line), "")
    return ""

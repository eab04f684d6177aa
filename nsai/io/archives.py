"""Read the files of an archive or a folder in the same way. Archives are read in memory, and never extracted."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, OSError)
"""The exceptions that reading a truncated or corrupt archive can raise."""

_CHUNK = 2**20  # bytes
_FOLDER = 0x10  # among a zip member's attributes


def is_intact(file: Path | IO[bytes]) -> bool:
    """Check each member of a file that ``torch.save`` wrote against its CRC-32, which ``torch.load`` does not do."""
    try:
        with zipfile.ZipFile(file) as archive:
            for info in archive.infolist():
                if info.external_attr & _FOLDER:  # torch would skip the member, and use uninitialised memory
                    return False
                with archive.open(info) as member:
                    while member.read(_CHUNK):  # it raises at the end, if the checksum differs
                        pass
    except (FileNotFoundError, PermissionError):
        raise
    except (*DAMAGE, ValueError, RuntimeError, OverflowError):
        return False
    return True


def files_under(path: Path) -> list[Path]:
    """List every file in a folder, at any depth and sorted. If ``path`` is not a folder, list only itself."""
    return sorted(_walk(path, ())) if path.is_dir() else [path]


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files under a folder. Symbolic links are followed, unless they lead back to an ancestor."""
    resolved = folder.resolve()
    if resolved in ancestors:
        return
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _walk(entry, (*ancestors, resolved))
        elif entry.is_file():
            yield entry


def members(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and the contents of each file in a zip or tar archive, or in a folder."""
    if path.is_dir():
        for file in files_under(path):
            yield file.relative_to(path).as_posix(), file.read_bytes()
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for info in archive.infolist():
                if not info.is_dir():
                    yield info.filename, archive.read(info)
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and (contents := tar.extractfile(member)):
                    yield member.name, contents.read()

"""Reading the files of an archive or a folder alike. Nothing is unpacked, so nothing can land outside."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError, OSError)
"""What reading a cut-off or foreign file raises."""


def files_under(path: Path) -> list[Path]:
    """The file itself, or every file in the folder, in a fixed order."""
    return sorted(_walk(path, ())) if path.is_dir() else [path]


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links to folders, but not round in a circle."""
    if (real := folder.resolve()) not in above:
        for entry in folder.iterdir():
            if entry.is_dir():
                yield from _walk(entry, (*above, real))
            elif entry.is_file():
                yield entry


def members(path: Path) -> Iterator[tuple[str, bytes]]:
    """The name and contents of each file in a zip or tar archive, or in a folder."""
    if path.is_dir():
        for file in files_under(path):
            yield file.relative_to(path).as_posix(), file.read_bytes()
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from ((info.filename, archive.read(info)) for info in archive.infolist() if not info.is_dir())
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and (contents := tar.extractfile(member)):
                    yield member.name, contents.read()

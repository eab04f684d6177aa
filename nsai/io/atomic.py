"""Writes that leave either the old file or the whole new one."""

import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file to write, which takes the name ``path`` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if "://" in str(path):
        # A remote store cannot rename cheaply, but it shows an object only when its upload is complete.
        yield (contents := io.BytesIO())
        path.write_bytes(contents.getvalue())
        return
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

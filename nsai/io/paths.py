"""Local paths and URLs behind one interface."""

from pathlib import Path
from typing import cast


def as_path(location: str | Path) -> Path:
    """Return a local path, or for a URL such as ``s3://bucket/runs`` an object with the same methods."""
    if "://" not in str(location):
        return Path(location)
    from upath import UPath  # most runs are local, and need not import it

    remote = UPath(location)
    return Path(remote.path) if remote.protocol == "file" else cast(Path, remote)

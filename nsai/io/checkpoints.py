"""Checkpoint files: written whole or not at all, verified, and opened without running anything that they name."""

import functools
import io
import pickle
from pathlib import Path
from typing import Any

import fsspec
import torch

from nsai.errors import UserError, require
from nsai.io.archives import is_intact
from nsai.io.atomic import replacing
from nsai.io.migrations import MIGRATIONS
from nsai.io.paths import as_path

UNREADABLE = pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError
"""What ``torch.load`` raises for a damaged file."""
FORMAT = 2
KEY = "nsai"
"""The entry of a checkpoint that holds its ``format``, its ``spec`` and, after a command-line run, its ``config``."""


def write_checkpoint(checkpoint: dict[str, Any], path: str | Path) -> None:
    """Save a checkpoint to a file or a URL, so that an interruption leaves the earlier file as it was."""
    with replacing(as_path(path)) as file:
        torch.save(checkpoint, file)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load a checkpoint of any release from a file or a URL, weights-only, and return it in the present format."""
    is_url = "://" in str(path)
    require(
        is_url or not Path(path).is_dir(), f"{path} is a folder. Name a file, such as checkpoints/best.ckpt in a run."
    )
    try:
        if is_url:
            checkpoint = torch.load(verified_download(str(path)), map_location="cpu", weights_only=True)
        else:  # The file is mapped, so the optimiser's state, two thirds of it, takes memory only if it is needed.
            verify_file(Path(path))
            checkpoint = torch.load(Path(path).expanduser(), map_location="cpu", weights_only=True, mmap=True)
    except FileNotFoundError:
        raise UserError(f"The checkpoint {path} does not exist.") from None
    except UNREADABLE:
        raise UserError(
            f"{path} is not a checkpoint, is damaged, or holds more than tensors and plain values."
        ) from None
    migrate(checkpoint, str(path))
    return dict(checkpoint)


def verify_file(path: Path) -> None:
    """Refuse a local checkpoint that fails its checksums."""
    file = path.expanduser().absolute()
    status = file.stat()
    _require_intact(
        _is_intact_file(file, (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)), path
    )


def verified_download(url: str) -> io.BytesIO:
    """Fetch a checkpoint, and refuse it if it fails its checksums."""
    with fsspec.open(url, "rb", expand=False) as file:
        contents = io.BytesIO(file.read())
    _require_intact(is_intact(contents), url)
    contents.seek(0)
    return contents


@functools.lru_cache(maxsize=8)
def _is_intact_file(file: Path, identity: tuple[int, ...]) -> bool:
    """One command opens its checkpoint several times, and checks it again only if its ``identity`` has changed."""
    return is_intact(file)


def _require_intact(intact: bool, origin: str | Path) -> None:
    require(
        intact,
        f"{origin} is not a checkpoint, or is damaged: it fails its checksums. Copy it again, or use another "
        "checkpoint of the run.",
    )


def migrate(checkpoint: Any, origin: str = "The file") -> None:
    """Bring a loaded checkpoint up to the present format, in place. ``origin`` is what messages call it."""
    require(isinstance(checkpoint, dict) and KEY in checkpoint, f"{origin} is not an nsai checkpoint.")
    saved = checkpoint[KEY]
    version = saved["format"]
    require(version <= FORMAT, f"{origin} has format {version}, and this nsai reads up to {FORMAT}. Upgrade nsai.")
    for earlier in range(version, FORMAT):
        MIGRATIONS[earlier](checkpoint, saved)
    saved["format"] = FORMAT

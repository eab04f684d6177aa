"""Checkpoint files: written whole or not at all, and opened without running anything that they name."""

import pickle
from pathlib import Path
from typing import Any

import fsspec
import torch

from nsai.errors import UserError, require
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
            with fsspec.open(str(path), "rb", expand=False) as file:
                checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        else:  # The file is mapped, so the optimiser's state, two thirds of it, is read only if it is needed.
            checkpoint = torch.load(Path(path).expanduser(), map_location="cpu", weights_only=True, mmap=True)
    except FileNotFoundError:
        raise UserError(f"The checkpoint {path} does not exist.") from None
    except UNREADABLE:
        raise UserError(
            f"{path} is not a checkpoint, is damaged, or holds more than tensors and plain values."
        ) from None
    migrate(checkpoint, str(path))
    return dict(checkpoint)


def migrate(checkpoint: Any, origin: str = "The file") -> None:
    """Bring a loaded checkpoint up to the present format, in place. ``origin`` is what messages call it."""
    require(isinstance(checkpoint, dict) and KEY in checkpoint, f"{origin} is not an nsai checkpoint.")
    saved = checkpoint[KEY]
    version = saved["format"]
    require(version <= FORMAT, f"{origin} has format {version}, and this nsai reads up to {FORMAT}. Upgrade nsai.")
    for earlier in range(version, FORMAT):
        MIGRATIONS[earlier](checkpoint, saved)
    saved["format"] = FORMAT

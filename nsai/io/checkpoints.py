"""Checkpoint files: written whole or not at all, and opened without running anything that they name."""

import pickle
from pathlib import Path
from typing import Any

import fsspec
import torch

from nsai.errors import UserError, require
from nsai.io.atomic import replacing

UNREADABLE = pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError
"""What ``torch.load`` raises for a damaged file."""
FORMAT = 1
KEY = "nsai"
"""The entry of a checkpoint that holds ``format`` and, after a command-line run, its ``config``."""


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    with replacing(path) as file:
        torch.save(checkpoint, file)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load weights-only, from a file or a URL."""
    require(not Path(path).is_dir(), f"{path} is a folder. Name a file, such as checkpoints/best.ckpt in a run.")
    try:
        if "://" in str(path):
            with fsspec.open(str(path), "rb", expand=False) as file:
                checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        else:  # mapped, so that the optimiser's state, two thirds of the file, is read only if it is needed
            checkpoint = torch.load(Path(path).expanduser(), map_location="cpu", weights_only=True, mmap=True)
    except FileNotFoundError:
        raise UserError(f"The checkpoint {path} does not exist.") from None
    except UNREADABLE:
        raise UserError(
            f"{path} is not a checkpoint, is damaged, or holds more than tensors and plain values."
        ) from None
    require(isinstance(checkpoint, dict) and KEY in checkpoint, f"{path} is not an nsai checkpoint.")
    version = checkpoint[KEY]["format"]
    require(version <= FORMAT, f"{path} has format {version}, and this nsai reads up to {FORMAT}. Upgrade nsai.")
    return dict(checkpoint)

"""Checkpoint files: written whole or not at all, and opened without running anything that they name."""

import copy
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec
import torch
from jsonargparse import set_parsing_settings
from jsonargparse._common import parsing_settings

from nsai.errors import UserError, require
from nsai.io.atomic import replacing

FORMAT = 1
KEY = "nsai"
"""The entry of a checkpoint that holds ``format`` and, after a command-line run, its ``config``."""

TRUSTED = ("nsai", "torch.nn", "torch.optim", "lightning.pytorch")


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    with replacing(path) as file:
        torch.save(checkpoint, file)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load weights-only, from a file or a URL."""
    try:
        with fsspec.open(str(path), "rb", expand=False) as file:
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise UserError(f"The checkpoint {path} does not exist.") from None
    except IsADirectoryError:
        raise UserError(f"{path} is a folder. Name a file, such as checkpoints/best.ckpt in a run.") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError):
        raise UserError(
            f"{path} is not a checkpoint, is damaged, or holds more than tensors and plain values."
        ) from None
    require(isinstance(checkpoint, dict) and KEY in checkpoint, f"{path} is not an nsai checkpoint.")
    version = checkpoint[KEY]["format"]
    require(version <= FORMAT, f"{path} has format {version}, and this nsai reads up to {FORMAT}. Upgrade nsai.")
    return dict(checkpoint)


def foreign_classes(config: Any) -> set[str]:
    """The classes in a config that are not nsai's, torch's or Lightning's."""
    if isinstance(config, list):
        return set().union(*map(foreign_classes, config))
    if not isinstance(config, dict):
        return set()
    name = config.get("class_path")
    foreign = isinstance(name, str) and not name.startswith(tuple(f"{package}." for package in TRUSTED))
    return foreign_classes(list(config.values())) | ({str(name)} if foreign else set())


@contextmanager
def only_trusted_imports(also: Iterable[str] = ()) -> Iterator[None]:
    """Let jsonargparse import nothing but the trusted packages and the names in ``also``."""
    before = copy.copy(parsing_settings)  # private, but the public setter cannot be undone
    set_parsing_settings(
        import_path_denylist=["*"],
        import_path_allowlist=[*TRUSTED, *also],
        instantiate_subclass_spec_in_any=False,
    )
    try:
        yield
    finally:
        parsing_settings.update(before)

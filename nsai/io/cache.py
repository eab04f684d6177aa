"""Where nsai keeps what it can make again."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar, cast

import pooch

from nsai.io.atomic import replacing

T = TypeVar("T")


def cache_folder() -> Path:
    return Path(os.environ.get("NSAI_CACHE") or pooch.os_cache("nsai")).expanduser()


def cached(name: str, sources: Iterable[Path], make: Callable[[], T]) -> T:
    """The tensors that ``make`` returns, kept on disk until one of the ``sources`` changes.

    Args:
        name: Names everything else that the value depends on, such as an image size.
        sources: The files that ``make`` reads.
        make: Returns tensors and built-in values only.
    """
    import torch  # not for the light commands, which only look for downloads here

    stamp = hashlib.sha256()
    for source in sources:
        status = source.stat()
        stamp.update(repr((str(source.absolute()), status.st_size, status.st_mtime_ns)).encode())
    path = cache_folder() / "tensors" / f"{name}-{stamp.hexdigest()[:20]}.pt"
    if not path.exists():
        value = make()
        with replacing(path) as file:
            torch.save(value, file)
    return cast(T, torch.load(path, weights_only=True, mmap=True))

"""The cache on disk, which holds downloads and tensors that are slow to compute. It is safe to delete."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar, cast

import pooch
from filelock import FileLock

from nsai.errors import UserError
from nsai.io.archives import is_intact
from nsai.io.atomic import replacing

T = TypeVar("T")


def cache_folder() -> Path:
    """Return ``NSAI_CACHE`` or, if that is not set, nsai's folder in the platform's cache. It may not exist yet."""
    return Path(os.environ.get("NSAI_CACHE") or pooch.os_cache("nsai")).expanduser()


@contextlib.contextmanager
def one_at_a_time(folder: Path) -> Iterator[None]:
    """Create a folder of the cache and lock it, so that other ranks and runs wait while this process fills it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire()
    except OSError as error:
        raise UserError(
            f"The cache {cache_folder()} cannot be written: {error.strerror}. Set NSAI_CACHE to a folder that can."
        ) from None
    with lock:
        yield


def cached(name: str, sources: Iterable[Path], make: Callable[[], T], version: str = "") -> T:
    """Return the value of ``make()``, which is cached on disk until one of the ``sources`` changes.

    A cache file that fails its checksums is made again.

    Args:
        name: Identifies the value, and must include any setting that it depends on, such as an image size.
            Only the latest value of each name is kept.
        sources: The files that ``make`` reads.
        make: Computes the value, which may hold only tensors and built-in types.
        version: Describes any input of ``make`` that is not a file. The value is computed again when this changes.

    Returns:
        The value as loaded from the cache, with its tensors memory-mapped.
    """
    import torch  # here, because commands that must start without torch import this module

    from nsai.io.checkpoints import UNREADABLE

    folder = cache_folder() / "tensors" / hashlib.sha256(ascii(name).encode()).hexdigest()[:20]
    path = folder / f"{_fingerprint(sources, version)}.pt"
    load = functools.partial(torch.load, path, weights_only=True, mmap=True)
    with one_at_a_time(folder):
        with contextlib.suppress(*UNREADABLE):  # missing or damaged
            if is_intact(path):
                return cast(T, load())
        value = make()
        for stale in folder.glob("*.pt*"):
            with contextlib.suppress(PermissionError):  # on Windows, while another run has it open
                stale.unlink()
        with replacing(path) as file:
            torch.save(value, file)
        return cast(T, load())


def _fingerprint(sources: Iterable[Path], version: str) -> str:
    """Hash the version and the files' metadata. The files themselves are not read."""
    digest = hashlib.sha256(version.encode())
    for source in sources:
        status = source.stat()
        # A file that was moved or copied here can keep its size and mtime, but not its ctime and inode too.
        identity = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        digest.update(repr((str(source.absolute()), identity)).encode())
    return digest.hexdigest()[:20]

"""Where nsai keeps what it can make again."""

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
from nsai.io.atomic import replacing

T = TypeVar("T")


def cache_folder() -> Path:
    return Path(os.environ.get("NSAI_CACHE") or pooch.os_cache("nsai")).expanduser()


@contextlib.contextmanager
def one_at_a_time(folder: Path) -> Iterator[None]:
    """While one process fills a folder of the cache, other ranks and runs wait for it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / ".lock").acquire()
    except OSError as error:
        raise UserError(
            f"The cache {cache_folder()} cannot be written: {error.strerror}. Set NSAI_CACHE to a folder that can."
        ) from None
    with held:
        yield


def cached(name: str, sources: Iterable[Path], make: Callable[[], T], version: str = "") -> T:
    """The tensors that ``make`` returns, kept on disk until one of the ``sources`` changes.

    Args:
        name: Names the value, and everything else that it depends on, such as an image size. A name keeps one value.
        sources: The files that ``make`` reads.
        make: Returns tensors and built-in values only.
        version: Stands for any input of ``make`` that is no file.
    """
    import torch  # not for the light commands, which only look for downloads here

    from nsai.io.checkpoints import UNREADABLE

    stamp = hashlib.sha256(version.encode())
    for source in sources:
        status = source.stat()
        # A file that was moved or copied here can keep its size and mtime.
        identity = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        stamp.update(repr((str(source.absolute()), identity)).encode())
    folder = cache_folder() / "tensors" / hashlib.sha256(ascii(name).encode()).hexdigest()[:20]
    path = folder / f"{stamp.hexdigest()[:20]}.pt"
    load = functools.partial(torch.load, path, weights_only=True, mmap=True)
    with one_at_a_time(folder):
        with contextlib.suppress(*UNREADABLE):  # missing or damaged
            return cast(T, load())
        value = make()
        for stale in folder.glob("*.pt*"):
            with contextlib.suppress(PermissionError):  # on Windows, while another run has it open
                stale.unlink()
        with replacing(path) as file:
            torch.save(value, file)
        return cast(T, load())

"""Load MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges."""

import gzip
import hashlib
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from nsai.io.archives import DAMAGE
from nsai.io.datasets import Source

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist"

# Each file's published MD5, and the SHA-256 of what it unpacks to.
FILES = {
    "train-images-idx3-ubyte": (
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    ),
    "train-labels-idx1-ubyte": (
        "d53e105ee54ea40749a09fcbcd1e9432",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    ),
    "t10k-images-idx3-ubyte": (
        "9fb629c4189551a2d022fa330f9573f3",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    ),
    "t10k-labels-idx1-ubyte": (
        "ec29112dd5afa0611ce80d1b7f02629c",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
}

# The sizes of the IDX files' headers, in bytes.
_IMAGES_HEADER = 16
_LABELS_HEADER = 8


class Digits(NamedTuple):
    """Labelled images of handwritten digits."""

    images: Tensor  # [count, 1, side, side], uint8, bright ink on black
    labels: Tensor  # [count]

    def select(self, ids: Tensor) -> "Digits":
        """Return the digits at the positions ``ids``."""
        return Digits(self.images[ids], self.labels[ids])


def load_mnist(part: Literal["train", "t10k"], root: Path | None = None) -> Digits:
    """Load one part of MNIST, and download it if there is no copy.

    Args:
        part: ``train`` has 60,000 digits, and ``t10k`` has the 10,000 for testing.
        root: The folder that holds ``mnist/``; by default ``NSAI_DATA``.
    """
    pixels = _verified_bytes(f"{part}-images-idx3-ubyte", root)[_IMAGES_HEADER:]
    labels = _verified_bytes(f"{part}-labels-idx1-ubyte", root)[_LABELS_HEADER:]
    return Digits(pixels.view(-1, 1, 28, 28), labels.long())


def _verified_bytes(name: str, root: Path | None) -> Tensor:
    """Return the unpacked contents of one file as a uint8 vector, after checking their hash."""
    archive_md5, contents_sha256 = FILES[name]
    names = [f"{name}.gz", name, name.replace("-idx", ".idx")]
    source = Source("mnist", names, f"{MIRROR}/{name}.gz", f"md5:{archive_md5}")
    path = source.locate(root)
    try:
        contents = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except DAMAGE as error:
        raise source.damaged(path, f"it cannot be unpacked ({error})") from None
    if hashlib.sha256(contents).hexdigest() != contents_sha256:
        raise source.damaged(path, "its contents differ from the published ones")
    return torch.frombuffer(bytearray(contents), dtype=torch.uint8)

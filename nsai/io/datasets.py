"""Finding a benchmark's files in the data folder, or downloading them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pooch
import requests

from nsai.errors import UserError
from nsai.io.cache import cache_folder, one_at_a_time


@dataclass(frozen=True)
class Source:
    """One file of a data set.

    Attributes:
        dataset: The data set's folder name.
        names: The names under which a copy may lie there, packed or unpacked; the publisher's first.
        url: Where the publisher offers it.
        digest: The publisher's hash, as ``algorithm:hex``. Without one, nsai does not download.
    """

    dataset: str
    names: Sequence[str]
    url: str
    digest: str | None = None

    def locate(self, root: Path | None = None) -> Path:
        """The user's copy under ``root`` (by default ``NSAI_DATA``), else a verified download.

        The caller checks a user's copy by its contents, since a repacked archive has another hash.
        """
        root = root or (Path(named).expanduser() if (named := os.environ.get("NSAI_DATA")) else None)
        for name in self.names:
            if root and (path := root / self.dataset / name).exists():
                return path
        reason = "It has no published hash, so nsai does not download it"
        if self.digest:
            try:
                with one_at_a_time(folder := cache_folder() / "downloads" / self.dataset):
                    return Path(pooch.retrieve(self.url, self.digest, self.names[0], folder, progressbar=True))
            except requests.RequestException as error:
                reason = f"The download failed ({type(error).__name__})"
            except ValueError:
                reason = "The download is not that file: its hash differs from the published one"
        place = f"{root / self.dataset}" if root else f"<folder>/{self.dataset}, with NSAI_DATA set to <folder>"
        raise UserError(f"{self.names[0]} is missing. {reason}. Get it from {self.url} and put it in {place}.")

    def damaged(self, path: Path, cause: str) -> UserError:
        return UserError(
            f"{path} is not a whole copy of {self.dataset}'s {self.names[0]}: {cause}. "
            f"Replace it with the file from {self.url}."
        )

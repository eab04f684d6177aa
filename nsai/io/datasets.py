"""Find a benchmark's files in the data folder, or download them."""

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
    """Describes one file of a published data set: where a copy may be, and how to download it.

    Attributes:
        dataset: The data set's folder name.
        names: The names that a copy in that folder may have, packed or unpacked. The publisher's comes first.
        url: Where the publisher offers it.
        digest: The publisher's hash, as ``algorithm:hex``. Without one, nsai does not download.
    """

    dataset: str
    names: Sequence[str]
    url: str
    digest: str | None = None

    def locate(self, root: Path | None = None) -> Path:
        """Return the path of the user's copy if there is one, and otherwise that of a verified download.

        The caller must check a user's copy by its contents, since a repacked archive has another hash.

        Args:
            root: The folder of data sets; by default ``NSAI_DATA``.

        Raises:
            UserError: If there is no copy and none can be downloaded. It says which file to put where.
        """
        if not root and os.environ.get("NSAI_DATA"):
            root = Path(os.environ["NSAI_DATA"]).expanduser()
        if root:
            for name in self.names:
                if (path := root / self.dataset / name).exists():
                    return path

        reason = "It has no published hash, so nsai does not download it"
        if self.digest:
            folder = cache_folder() / "downloads" / self.dataset
            try:
                with one_at_a_time(folder):
                    return Path(pooch.retrieve(self.url, self.digest, self.names[0], folder, progressbar=True))
            except requests.RequestException as error:
                reason = f"The download failed ({type(error).__name__})"
            except ValueError:
                reason = "The download is not that file: its hash differs from the published one"
        place = f"{root / self.dataset}" if root else f"<folder>/{self.dataset}, with NSAI_DATA set to <folder>"
        raise UserError(f"{self.names[0]} is missing. {reason}. Get it from {self.url} and put it in {place}.")

    def damaged(self, path: Path, cause: str) -> UserError:
        """Make the error to raise when the copy at ``path`` is incomplete or corrupt."""
        return UserError(
            f"{path} is not a whole copy of {self.dataset}'s {self.names[0]}: {cause}. "
            f"Replace it with the file from {self.url}."
        )

"""The names of the files that a test leaves in a run folder."""

import itertools
from pathlib import Path


def next_test_file(folder: Path, name: str) -> Path:
    """Return ``folder/name`` for a run's first test, and for later ones the name with ``-2``, ``-3`` and so on.

    A test writes ``test_metrics.json`` last, so all of its files get the same number.
    """
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    ending = next(ending for ending in endings if not (folder / f"test_metrics{ending}.json").exists())
    return folder / f"{Path(name).stem}{ending}{Path(name).suffix}"

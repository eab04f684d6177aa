"""What all of pytest's workers share during one run of the tests."""

import os
import pickle
import shutil

from filelock import FileLock


class Shared:
    """A folder of things that are slow to make. The first worker that needs one makes it, and the others wait."""

    def __init__(self, tmp_path_factory):
        own = tmp_path_factory.getbasetemp()
        self.folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def once(self, name, make):
        """Return ``make(folder)``, which is called with an empty folder the first time that a name is asked for."""
        folder = self.folder / "shared" / name
        result = folder.with_name(f"{folder.name}.pickle")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not result.exists():
                shutil.rmtree(folder, ignore_errors=True)  # what a failed attempt left
                folder.mkdir()
                result.write_bytes(pickle.dumps(make(folder)))
            return pickle.loads(result.read_bytes())

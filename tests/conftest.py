import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

from nsai.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(os.environ["NSAI_DATA"]).resolve() if os.environ.get("NSAI_DATA") else None


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """No test touches the user's cache, or sees real data without asking for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NSAI_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("NSAI_DATA", raising=False)
        yield


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    """Each test has a working folder, a seed and user modules of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.manual_seed(0)
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path.parent)):
            del sys.modules[name]


@pytest.fixture
def real_data(monkeypatch):
    if REAL_DATA is None:
        pytest.skip("needs real data: set NSAI_DATA to the folder of data sets")
    monkeypatch.setenv("NSAI_DATA", str(REAL_DATA))
    return REAL_DATA


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def nsai(capsys):
    """Runs the command line in this process, or in a new one with ``process=True``, and checks its status."""

    def run(*arguments, status=0, process=False):
        words = list(map(str, arguments))
        if process:
            done = subprocess.run([sys.executable, "-m", "nsai", *words], capture_output=True, text=True, timeout=120)
            outcome = Outcome(done.returncode, done.stdout, done.stderr)
        else:
            capsys.readouterr()
            code = 0
            try:
                main(words)
            except SystemExit as stop:
                code = stop.code
            outcome = Outcome(code, *capsys.readouterr())
        assert outcome.status == status, outcome.err
        assert "Traceback" not in outcome.err, outcome.err
        return outcome

    return run

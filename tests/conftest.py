import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from nsai.cli import main
from tests.processes import TIMEOUT, Outcome, command_line, rank_environments, run_forked

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(os.environ["NSAI_DATA"]).resolve() if os.environ.get("NSAI_DATA") else None


def pytest_collection_finish():
    """What the imports made lasts for the whole run, so the garbage collector need not go through it again."""
    gc.freeze()
    gc.set_threshold(50_000)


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
    known = set(sys.modules)
    yield
    for name in sys.modules.keys() - known:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(str(tmp_path.parent)):
            del sys.modules[name]


@pytest.fixture
def real_data(monkeypatch):
    if REAL_DATA is None:
        pytest.skip("needs real data: set NSAI_DATA to the folder of data sets")
    monkeypatch.setenv("NSAI_DATA", str(REAL_DATA))
    return REAL_DATA


@pytest.fixture
def nsai(capsys):
    """Runs the command line, checks its exit status and that it printed no traceback, and returns its `Outcome`.

    The command runs in this process, unless one of these is given:

    - ``process=True``: in a forked process. Lightning starts any further ranks itself, as new interpreters.
    - ``ranks=N``: in N forked processes, as an external launcher would start them. Their output is joined.
    - ``fresh=True``: in a new interpreter, which spends seconds on its imports.
    """

    def in_this_process(words):
        capsys.readouterr()
        code = 0
        try:
            main(words)
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capsys.readouterr())

    def run(*arguments, status=0, process=False, ranks=1, fresh=False):
        words = list(map(str, arguments))
        if fresh:
            command = [sys.executable, "-m", "nsai", *words]
            done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
            outcomes = [Outcome(done.returncode, done.stdout, done.stderr)]
        elif ranks > 1:
            outcomes = run_forked(command_line, *words, environments=rank_environments(devices=ranks))
        elif process:
            outcomes = run_forked(command_line, *words)
        else:
            outcomes = [in_this_process(words)]
        statuses, outs, errs = zip(*outcomes, strict=True)
        outcome = Outcome(status, "".join(outs), "".join(errs))
        assert set(statuses) == {status}, outcome.err
        assert "Traceback" not in outcome.err, outcome.err
        return outcome

    return run

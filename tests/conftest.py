"""Fixtures for all tests. They import torch late, because the process that starts the workers reads this file too."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from nsai.cli import main
from tests.figures import BLANK, allow_blank_figures
from tests.processes import TIMEOUT, Outcome, command_line, rank_environments, run_forked
from tests.sharing import Shared

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(os.environ["NSAI_DATA"]).resolve() if os.environ.get("NSAI_DATA") else None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the imports make lasts for the whole run, so the garbage collector need never go through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    return Shared(tmp_path_factory)


@pytest.fixture(scope="session", autouse=True)
def own_folders(shared):
    """No test touches the user's cache, or sees real data without asking for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NSAI_CACHE", str(shared.folder / "cache"))
        patch.delenv("NSAI_DATA", raising=False)
        yield


@pytest.fixture(autouse=True)
def own_state(tmp_path, shared, monkeypatch):
    """Each test has a working folder, a seed and user modules of its own."""
    import torch

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.manual_seed(0)
    known = set(sys.modules)
    yield
    for name in sys.modules.keys() - known:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(str(shared.folder)):
            del sys.modules[name]


@pytest.fixture
def real_data(monkeypatch):
    if REAL_DATA is None:
        pytest.skip("needs real data: set NSAI_DATA to the folder of data sets")
    monkeypatch.setenv("NSAI_DATA", str(REAL_DATA))
    return REAL_DATA


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder with the tiny models ``t5`` and ``bert``."""
    from tests.proofs.samples import write_models

    write_models(folder := tmp_path_factory.mktemp("models"))
    return folder


@pytest.fixture
def nsai(capsys, monkeypatch, request):
    """Runs the command line, checks its exit status and that it printed no traceback, and returns its `Outcome`.

    The command runs in this process, unless one of these is given:

    - ``process=True``: in a forked process. Lightning starts any further ranks itself, as new interpreters.
    - ``ranks=N``: in N forked processes, as an external launcher would start them. Their output is joined.
    - ``fresh=True``: in a new interpreter, which spends seconds on its imports.

    Figures are logged blank, except in a new interpreter and in a test that is marked ``renders_figures``.
    """
    if not request.node.get_closest_marker("renders_figures"):
        monkeypatch.setenv(BLANK, "1")
        allow_blank_figures()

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

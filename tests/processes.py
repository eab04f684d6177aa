"""Running code in processes of its own, without importing torch again for each.

A new interpreter spends seconds on importing torch and Lightning. So one server imports them (``tests/preloaded.py``),
and the tests' processes are forked from it. Each has its own working folder, environment, output and exit status.
"""

import atexit
import contextlib
import json
import multiprocessing
import os
import pickle
import runpy
import signal
import socket
import sys
import time
from multiprocessing import connection, forkserver
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
TIMEOUT = 120  # seconds


class Outcome(NamedTuple):
    """How a process ended. The status of one that a signal killed is minus the signal's number."""

    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


def run_forked(function, *arguments, environments=({},), folders=None, timeout=TIMEOUT):
    """Call ``function(*arguments)`` in several processes at once, and wait until they and their children have ended.

    For example, ``run_forked(command_line, "fit", ..., environments=rank_environments(nodes=2))``.

    Args:
        function: Anything that can be pickled, such as a function at the top level of a test module.
        environments: For each process, the variables that it has beside those of this process. A library that reads
            a variable only when it is imported does not see them.
        folders: For each process, its working folder. By default, all have the working folder of this process.
        timeout: The seconds after which the processes are killed and `TimeoutError` is raised.

    Returns:
        An `Outcome` for each process.
    """
    context = _server()
    call = pickle.dumps((function, arguments))
    processes, pipes = [], []
    try:
        for environment, folder in zip(environments, folders or ["."] * len(environments), strict=True):
            variables = dict(os.environ) | {name: str(value) for name, value in environment.items()}
            # Pipes and not files, because a test of a full disk limits the size of every file.
            out, child_out = context.Pipe(duplex=False)
            err, child_err = context.Pipe(duplex=False)
            process = context.Process(target=_child, args=(call, variables, Path(folder), child_out, child_err))
            with child_out, child_err:
                process.start()
            processes.append(process)
            pipes.append((out, err))
        printed = _read_to_the_end([pipe for pair in pipes for pipe in pair], timeout)
    except BaseException:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        raise
    for process in processes:
        process.join()
    return [
        Outcome(process.exitcode, printed[out], printed[err])
        for process, (out, err) in zip(processes, pipes, strict=True)
    ]


def command_line(*arguments):
    """Do in a forked process what ``python -m nsai`` does, so that Lightning could also start further ranks from it."""
    sys.argv[1:] = map(str, arguments)
    runpy.run_module("nsai", run_name="__main__", alter_sys=True)


def rank_environments(devices=1, nodes=1):
    """Return the variables that an external launcher gives to each rank, with ``devices`` ranks on each node."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": nodes * devices}
    return [
        shared | {"NODE_RANK": node, "LOCAL_RANK": device, "RANK": node * devices + device}
        for node in range(nodes)
        for device in range(devices)
    ]


def _server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.preloaded"])
    with contextlib.chdir(ROOT):  # the server finds `tests` in its working folder
        forkserver.ensure_running()
    return context


def _read_to_the_end(pipes, timeout):
    """Return the text of each pipe, once no process holds any of them open."""
    deadline = time.monotonic() + timeout
    received = {pipe: bytearray() for pipe in pipes}
    while still_open := [pipe for pipe in pipes if not pipe.closed]:
        if time.monotonic() > deadline:
            printed = b"\n".join(received.values()).decode(errors="replace")
            raise TimeoutError(f"The processes were still running after {timeout} seconds. They printed:\n{printed}")
        for pipe in connection.wait(still_open, timeout=1):
            if chunk := os.read(pipe.fileno(), 65536):
                received[pipe] += chunk
            else:
                pipe.close()
    return {pipe: text.decode() for pipe, text in received.items()}


def _child(call, variables, folder, out, err):
    """Make the forked process like a new one, and run the pickled call in it."""
    from lightning.pytorch.utilities import rank_zero_only

    from tests import figures, preloaded

    os.setpgid(0, 0)  # so that a timeout also kills any processes that this one starts
    for pipe, stream in [(out, sys.stdout), (err, sys.stderr)]:
        os.dup2(pipe.fileno(), stream.fileno())
        pipe.close()
    sys.stdout = os.fdopen(sys.stdout.fileno(), "w", closefd=False)  # the server's remembers whether it could seek
    sys.stderr.write(preloaded.PRINTED)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:] = [str(Path.cwd()), *preloaded.IMPORT_PATH]  # without the folders that the test has added to its own
    multiprocessing.set_start_method(None, force=True)  # a DataLoader starts its workers in the platform's usual way
    rank_zero_only.rank = int(variables.get("RANK", 0))  # Lightning read it when the server imported it
    figures.allow_blank_figures()
    function, arguments = pickle.loads(call)
    try:
        function(*arguments)
    finally:
        atexit._run_exitfuncs()  # multiprocessing would end the process without them

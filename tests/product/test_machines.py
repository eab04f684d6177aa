"""Two machines, each with its own working folder and cache, stood in for by two launchers on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.processes import TIMEOUT, command_line, rank_environments, run_forked
from tests.product.test_devices import MEDDLING

NODES = ["--trainer.num_nodes=2", "--trainer.strategy=ddp", "--trainer.accelerator=cpu"]
SPY = [MEDDLING, "--trainer.callbacks+=meddling.Spy", "--trainer.max_epochs=1"]


@pytest.fixture
def machines():
    folders = [Path("first").absolute(), Path("second").absolute()]
    for folder in folders:
        folder.mkdir()
    return folders


def assert_trained_together(project, machines):
    first, second = (torch.load(folder / f"rank{rank}.pt") for rank, folder in enumerate(machines))
    assert first["examples"] != second["examples"]
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert (machines[0] / project.run / "checkpoints/best.ckpt").is_file()
    assert not (machines[1] / "runs").exists()


def test_each_method_trains_on_two_machines(project, machines):
    environments = [own | {"NSAI_CACHE": "cache"} for own in rank_environments(nodes=2)]
    outcomes = run_forked(command_line, *project.fit(*NODES, *SPY), environments=environments, folders=machines)
    assert [outcome.status for outcome in outcomes] == [0, 0], [outcome.err for outcome in outcomes]
    assert_trained_together(project, machines)


@pytest.mark.parametrize("project", ["abduction"], indirect=True)
def test_torchrun_starts_the_machines(project, machines):
    port = rank_environments()[0]["MASTER_PORT"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    launchers = [
        subprocess.Popen(
            [*launch, f"--master-port={port}", f"--node-rank={node}", "-m", "nsai", *project.fit(*NODES, *SPY)],
            cwd=folder,
            env=os.environ | {"NSAI_CACHE": str(folder / "cache")},
        )
        for node, folder in enumerate(machines)
    ]
    try:
        assert [launcher.wait(TIMEOUT) for launcher in launchers] == [0, 0]
    finally:
        for launcher in launchers:
            launcher.terminate()
    assert_trained_together(project, machines)
    assert all(any((folder / "cache").iterdir()) for folder in machines)

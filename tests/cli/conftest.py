from pathlib import Path

import pytest

from tests.projects import write_sums_project


@pytest.fixture
def project():
    """Not the working folder, so that paths must count from the config."""
    return write_sums_project(Path("project"))


@pytest.fixture
def trained(nsai, project):
    """The arguments that name a finished run of the project."""
    nsai("fit", "--config", project / "sums.yaml")
    return ["--config", "runs/sums-1/config.yaml", "--ckpt_path", "runs/sums-1/checkpoints/best.ckpt"]

"""What must hold for every method, through the command line."""

import pytest

from tests.product.projects import METHODS, make_project, run_apart


@pytest.fixture(scope="session", params=METHODS)
def project(request, tmp_path_factory):
    return make_project(request.param, tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="session")
def unbroken(project, tmp_path_factory):
    """The folder of a finished run."""
    root = tmp_path_factory.mktemp("unbroken")
    run_apart(project.fit(f"--trainer.default_root_dir={root}"))
    return root / project.run.name


@pytest.fixture
def trained(project, unbroken):
    return project.opening(unbroken / "checkpoints/best.ckpt")

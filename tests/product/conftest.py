"""What must hold for every method, through the command line."""

import functools

import pytest

from tests.product.projects import METHODS, make_project, run_apart


@pytest.fixture(scope="session", params=METHODS)
def project(request, shared):
    return shared.once(f"project/{request.param}", functools.partial(make_project, request.param))


@pytest.fixture(scope="session")
def unbroken(project, shared):
    """The folder of a finished run."""

    def train(root):
        run_apart(project.fit(f"--trainer.default_root_dir={root}"))
        return root / project.run.name

    return shared.once(f"unbroken/{project.method}", train)


@pytest.fixture
def trained(project, unbroken):
    return project.opening(unbroken / "checkpoints/best.ckpt")

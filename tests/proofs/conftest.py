import pytest

from tests.proofs.samples import write_models


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    write_models(folder := tmp_path_factory.mktemp("models"))
    return folder

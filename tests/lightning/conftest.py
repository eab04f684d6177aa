import pytest

from tests.tiny_tasks import METHODS, make_data, make_learner


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.fixture
def model(method, tiny):
    return make_learner(method, tiny)


@pytest.fixture
def data(method):
    return make_data(method)

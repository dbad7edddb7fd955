import pytest

from tests.instrumentors.langchain.runnables import Unseen, seen
from tests.support.frameworks import asks_for_weather, assert_no_context
from turntrace_instrumentors import run_tree


@pytest.fixture(params=["seen", "unseen"])
def model(request, server, recording):
    server.policy = asks_for_weather
    return Unseen() if request.param == "unseen" else seen()


@pytest.fixture(autouse=True)
def nothing_is_left_over():
    yield
    assert_no_context()
    assert not run_tree.running

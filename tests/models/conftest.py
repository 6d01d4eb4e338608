import os

import pytest

from tests.models.oracles import check_request
from tests.models.wires import WIRES
from tests.support.mock_server import MockServer


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    for name in os.environ:
        if name.upper().endswith(("_API_KEY", "_BASE_URL", "_PROXY", "OLLAMA_HOST")):
            monkeypatch.delenv(name)


@pytest.fixture
def server():
    """Every request that it gets must fit the official types."""
    with MockServer() as server:
        yield server
    for request in server.requests:
        check_request(request.path, request.body)


@pytest.fixture(params=WIRES)
def wire(request):
    return WIRES[request.param]


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param

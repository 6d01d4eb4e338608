import pytest

from tests.support.temporal import connect


@pytest.fixture
def anyio_backend():
    """Temporal's SDK runs on asyncio alone."""
    return "asyncio"


@pytest.fixture
async def client():
    return await connect()

"""The real llama-server that `.ci/run` starts. Import the fixture into a test module to use it."""

import os

import pytest


@pytest.fixture(scope="session")
def llama_url():
    """The server's root, with no `/v1`. Its model is called `smollm2`."""
    url = os.environ.get("NOETIC_TEST_LLAMA_URL")
    if not url:
        pytest.skip("needs a llama-server at NOETIC_TEST_LLAMA_URL, which .ci/run starts")
    return url

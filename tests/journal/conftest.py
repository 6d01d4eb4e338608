import pytest

from noetic import AgentHarness
from noetic.journal import MemoryJournal, SQLiteJournal


@pytest.fixture
def journal():
    return MemoryJournal()


@pytest.fixture
def harness(journal):
    return AgentHarness(journal=journal)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(params=["memory", "sqlite"])
def either(request, path):
    return MemoryJournal() if request.param == "memory" else SQLiteJournal(path)

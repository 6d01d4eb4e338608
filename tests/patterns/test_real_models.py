"""The llama-server's model is tiny, so these test the mechanics and ask very little of it."""

import anyio
import pytest

from noetic import AgentHarness, ModelParams, ToolResult, tool
from noetic.models import OpenAIChat
from noetic.patterns import Passage, SQLiteIndex, rag_agent, self_consistency, tool_loop
from tests.support.llama import llama_url  # noqa: F401
from tests.support.local_model import local_model  # noqa: F401

GREEDY = ModelParams(temperature=0, max_tokens=120)
PASSAGES = [
    Passage("refunds", "Refunds are paid within five days."),
    Passage("shipping", "Parcels leave every morning."),
    Passage("login", "Reset a forgotten password from the sign-in page."),
]


@pytest.fixture
def harness(llama_url):  # noqa: F811
    model = OpenAIChat("smollm2", provider="llama.cpp", base_url=f"{llama_url}/v1")
    return AgentHarness(model=model)


def test_tool_loop(harness):
    cities = []

    @tool
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "sunny, 21 degrees"

    agent = tool_loop([get_weather], params=GREEDY, tool_choice="required")
    assert "21" in harness.run_sync(agent, "What is the weather in Paris?")
    assert set(cities) == {"Paris"}


def test_self_consistency(harness):
    params = ModelParams(seed=1, temperature=0.3, max_tokens=60, stop_sequences=[".", "\n\n"])
    ctx = harness.create_context()
    step = self_consistency(samples=3, params=params)
    vote = harness.run_sync(step, "What is the capital of France?", ctx)
    assert "Paris" in vote.answer
    assert ctx.usage.calls == 3
    assert sum(vote.tally.values()) == vote.samples


def test_rag_agent(harness, tmp_path):
    index = SQLiteIndex(tmp_path / "index")
    anyio.run(index.add, PASSAGES)
    agent = rag_agent(index, params=GREEDY, tool_choice="required", max_searches=1)
    ctx = harness.create_context()
    answer = harness.run_sync(agent, "When are refunds paid?", ctx)
    assert any(isinstance(item, ToolResult) and "five days" in item.text for item in ctx.items)
    assert "five days" in answer.text
    assert set(map(repr, answer.citations)) <= {repr(PASSAGES[0])}


def test_the_local_model_finds_a_passage_that_shares_no_word(local_model, tmp_path):  # noqa: F811
    index = SQLiteIndex(tmp_path / "index", model=local_model)
    anyio.run(index.add, PASSAGES)
    for query, wanted in [("getting my money back", "refunds"), ("locked out", "login")]:
        assert anyio.run(SQLiteIndex(tmp_path / "index").search, query) == []
        assert anyio.run(index.search, query)[0].id == wanted

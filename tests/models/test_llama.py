"""End to end against a real llama-server. Its model is tiny, so these judge the protocol."""

import math
from dataclasses import dataclass
from typing import Literal

import pytest

from noetic import AgentHarness, Message, ModelParams, ToolResult, call_model, embed, tool
from noetic.errors import InvalidOutput, ModelError
from noetic.models import (
    Anthropic,
    ChatRequest,
    ModelCall,
    OpenAIChat,
    OpenAIEmbeddings,
    OpenAIResponses,
)
from tests.models.wires import run, shown
from tests.support.llama import llama_url  # noqa: F401

SHORT = ModelParams(temperature=0, max_tokens=60)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def build(request):
    url = request.getfixturevalue("llama_url")

    def build(kind, provider="llama.cpp", **options):
        base_url = url if kind is Anthropic else f"{url}/v1"
        return kind("smollm2", provider=provider, base_url=base_url, **options)

    return build


@pytest.fixture(params=[OpenAIChat, OpenAIResponses, Anthropic])
def model(request, build):
    return build(request.param, params=SHORT)


@dataclass
class Capital:
    city: Literal["Paris", "Lima"]


@tool
async def weather(city: str) -> str:
    """Get the weather in a city."""
    return "sunny"


async def test_a_tool_round(model, stream):
    step = call_model(model=model, tools=[weather], tool_choice="required", stream=stream)
    output, ctx, events = await run(step, "What is the weather in Paris?")
    assert {item.text for item in ctx.items if isinstance(item, ToolResult)} == {"sunny"}
    assert output.strip() and ctx.usage.calls >= 2
    assert ctx.usage.input_tokens > 200 and ctx.usage.output_tokens > 10
    assert shown(events).endswith(output) == stream


@pytest.mark.parametrize("provider", ["llama.cpp", "openai"])
async def test_typed_output(build, provider, stream):
    step = call_model(
        model=build(OpenAIChat, provider, params=SHORT), output=Capital, stream=stream
    )
    assert isinstance((await run(step, "What is the capital of France?"))[0], Capital)


@pytest.mark.parametrize("kind", [OpenAIResponses, Anthropic])
@pytest.mark.parametrize("provider", ["llama.cpp", "openai"])
async def test_typed_output_that_the_server_does_not_enforce(build, kind, provider, stream):
    """It takes these protocols' schemas and ignores them, so the model is shown examples."""
    shown_first = [
        message
        for country, city in [("Peru", "Lima"), ("France", "Paris"), ("Peru", "Lima")]
        for message in (
            Message("user", f"Capital of {country}?"),
            Message("assistant", f'{{"city": "{city}"}}'),
        )
    ]
    harness = AgentHarness(model=build(kind, provider, params=SHORT))
    ctx = harness.create_context(items=shown_first)
    output = await harness.run(call_model(output=Capital, stream=stream), "Capital of France?", ctx)
    assert isinstance(output, Capital) and ctx.items[-1].text.startswith("{")


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses, Anthropic])
async def test_the_token_cap(build, kind, stream):
    step = call_model(model=build(kind), params={"max_tokens": 3, "temperature": 0}, stream=stream)
    with pytest.raises(InvalidOutput, match="token cap, after 3 tokens"):
        await run(step, "Tell a long story.")


async def test_a_prompt_that_is_too_long(model, stream):
    with pytest.raises(ModelError, match="too long") as caught:
        await run(call_model(model=model, stream=stream), "word " * 9000)
    assert not caught.value.retryable


async def test_log_probabilities(build):
    call, params = ModelCall(), ModelParams(max_tokens=1, temperature=0)
    request = ChatRequest(items=(Message("user", "Yes or no?"),), params=params, top_logprobs=3)
    reply = await build(OpenAIChat).complete(request, call)
    await call.resources.aclose()
    (token,) = reply.logprobs
    assert token.token == reply.text and len(token.alternatives) == 3 and token.logprob <= 0


async def test_embeddings(build):
    vectors, ctx, _ = await run(embed(model=build(OpenAIEmbeddings)), ["a cat", "income tax"])
    assert [math.hypot(*vector) for vector in vectors] == pytest.approx([1, 1], abs=0.01)
    assert vectors[0] != pytest.approx(vectors[1], abs=0.01)
    assert len(vectors[0]) == 576 and ctx.usage.input_tokens >= 4

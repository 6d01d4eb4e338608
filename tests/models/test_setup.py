"""Presets, the environment and configs."""

import pytest

from noetic import call_model, embed
from noetic.errors import ConfigError, ModelError
from noetic.models import OpenAIChat, Provider, model_from_config, register_provider
from noetic.testing import forbid_real_calls
from tests.models.test_dialects import vectors_in_reverse
from tests.models.wires import CHAT, KEY, MESSAGES, OLLAMA, RESPONSES, run
from tests.support.mock_server import Reply

BEARER = ("authorization", f"Bearer {KEY}")


@pytest.mark.parametrize(
    ("name", "url_variable", "key_variable", "wire", "path", "header"),
    [
        ("openai", "OPENAI", "OPENAI", CHAT, "/chat/completions", BEARER),
        ("openai-responses", "OPENAI", "OPENAI", RESPONSES, "/responses", BEARER),
        ("anthropic", "ANTHROPIC", "ANTHROPIC", MESSAGES, "/v1/messages", ("x-api-key", KEY)),
        ("azure", "AZURE", "AZURE_OPENAI", CHAT, "/chat/completions", ("api-key", KEY)),
        ("gemini", "GEMINI", "GOOGLE", CHAT, "/chat/completions", BEARER),
        ("ollama", "OLLAMA", "OLLAMA", OLLAMA, "/api/chat", BEARER),
        ("llama.cpp", "LLAMA_CPP", "LLM", CHAT, "/chat/completions", BEARER),
    ],
)
async def test_presets(server, monkeypatch, name, url_variable, key_variable, wire, path, header):
    monkeypatch.setenv(f"{url_variable}_BASE_URL", f"{server.url}/base/")
    monkeypatch.setenv(f"{key_variable}_API_KEY", f"{KEY}\n")
    server.reply(wire.body("Yes."))
    assert (await run(call_model(model=f"{name}:org/m:7b")))[0] == "Yes."
    (request,) = server.requests
    assert (request.path, request.body["model"]) == (f"/base{path}", "org/m:7b")
    assert header in request.headers.items()


async def test_embedding_models_by_name(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.reply({"embeddings": [[1.5]], "prompt_eval_count": 1}, vectors_in_reverse)
    assert (await run(embed(model="ollama:e"), ["a"]))[0] == [[1.5]]
    assert (await run(embed(model="openai:e"), ["a"]))[0] == [[1, 0.5]]
    assert [request.path for request in server.requests] == ["/api/embed", "/embeddings"]
    with pytest.raises(ConfigError, match="no embedding models"):
        await run(embed(model="anthropic:e"), ["a"])


def test_openai_models_that_need_responses_get_it(server):
    def kind(name, **more):
        return type(model_from_config({"model": name, **more})).__name__

    assert kind("openai:gpt-5.4") == kind("openai:o3-pro") == "OpenAIResponses"
    assert kind("openai:gpt-4o") == kind("openai-chat:gpt-5.4") == "OpenAIChat"
    assert kind("openai:gpt-5.4", base_url=server.url) == "OpenAIChat"


async def test_a_preset_of_your_own(server, monkeypatch):
    preset = Provider(
        "own-gate", f"{server.url}/v2?api-version=7", needs_key=True, headers={"X-Team": "a"}
    )
    register_provider(preset)
    with pytest.raises(ConfigError, match="Set OWN_GATE_API_KEY"):
        await run(call_model(model="own-gate:m"))
    monkeypatch.setenv("OWN_GATE_API_KEY", KEY)
    server.reply(CHAT.body("Yes."))
    _, ctx, _ = await run(call_model(model="own-gate:m"))
    (request,) = server.requests
    assert request.path == "/v2/chat/completions?api-version=7"
    assert request.headers["x-team"] == "a"
    assert ctx.last_step.model == "own-gate:m"


async def test_the_environment_is_read_late_and_an_empty_key_sends_none(server, monkeypatch):
    models = [OpenAIChat("m", base_url=server.url, api_key=key) for key in (None, "")]
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.default = CHAT.body("Yes.")
    for model in models:
        await run(call_model(model=model))
    assert [r.headers.get("authorization") for r in server.requests] == [BEARER[1], None]


async def test_forbidden_calls_are_not_sent(wire, server):
    with forbid_real_calls(), pytest.raises(ConfigError):
        await run(call_model(model=wire.model(server)))
    assert not server.connections


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: OpenAIChat(""), "no default model"),
        (lambda: OpenAIChat("m", base_url="example/v1"), "not an http"),
        (lambda: OpenAIChat("m", base_url=""), "not set"),
        (lambda: OpenAIChat("m", timeout=0), "timeout is 0"),
        (lambda: OpenAIChat("m", retry=3), "not a RetryPolicy"),
        (lambda: OpenAIChat("m", retry_on=429), "retry_on"),
        (lambda: OpenAIChat("m", params={"temperature": 0}), "ModelParams"),
        (lambda: OpenAIChat("m", api_key=b"secret"), "api_key"),
        (lambda: OpenAIChat("m", temperature=0), "no option 'temperature'"),
        (lambda: OpenAIChat("m", provider="opnai"), "No provider is called 'opnai'"),
        (lambda: Provider("a:b"), "only letters"),
        (lambda: model_from_config({}), "names no model"),
        (lambda: model_from_config({"model": "gpt-4o"}), "names no provider"),
        (lambda: model_from_config({"model": "openai:"}), "no default model"),
        (lambda: model_from_config({"model": "openai:m", "apikey": KEY}), "apikey: Extra"),
        (lambda: model_from_config({"model": "openai:m", "temperature": "hot"}), "temperature"),
    ],
)
def test_mistakes_are_explained(build, words):
    with pytest.raises(ConfigError, match=words) as caught:
        build()
    assert KEY not in f"{caught.value} {caught.value.__context__}"


async def test_a_fallback_in_a_config_is_named_as_its_model_is(server, monkeypatch):
    monkeypatch.setenv("LITELLM_BASE_URL", server.url)
    config = {"model": "vllm:first", "base_url": server.url, "api_key": KEY}
    model = model_from_config(config | {"fallbacks": ["vllm:second", "litellm:third"]})
    server.reply(Reply("", 400), Reply("", 400), CHAT.body("Yes."))
    await run(call_model(model=model))
    assert [body["model"] for body in server.bodies] == ["first", "second", "third"]
    assert [BEARER in r.headers.items() for r in server.requests] == [True, True, False]
    with pytest.raises(ConfigError, match="'second' names no provider"):
        model_from_config(config | {"fallbacks": ["second"]})


async def test_a_config(server, monkeypatch, tmp_path):
    monkeypatch.setenv("TEAM_KEY", KEY)
    other = {"model": "anthropic:last", "base_url": server.url, "max_retries": 0}
    config = {
        "provider": "vllm",
        "model": "first",
        "base_url": server.url,
        "api_key_env": "TEAM_KEY",
        "temperature": 0.5,
        "max_retries": 1,
        "fallbacks": ["second", other],
        "concurrency": 2,
        "cache": str(tmp_path / "cache.db"),
    }
    server.default = Reply("", 503, {"retry-after": 0})
    with pytest.raises(ModelError, match="anthropic:last"):
        await run(call_model(model=model_from_config(config)))
    assert [body["model"] for body in server.bodies] == [
        "first",
        "first",
        "second",
        "second",
        "last",
    ]
    assert [BEARER in r.headers.items() for r in server.requests] == [True] * 4 + [False]
    assert server.bodies[0]["temperature"] == 0.5
    server.reply(CHAT.body("Yes."))
    for _ in range(2):
        assert (await run(call_model(model=model_from_config(config))))[0] == "Yes."

import json
import shutil
from pathlib import Path

import pytest

from noetic import AgentHarness, ToolCall, boolean, call_model, decide, embed, events, tool
from noetic.decisions import cascade
from noetic.errors import ConfigError, RateLimited
from noetic.models import Cached, ChatDecider, Fallback, OpenAIChat, OpenAIEmbeddings, SystemOne
from noetic.testing import Recording, ScriptedModel, forbid_real_calls
from tests.support.mock_server import MockServer, Reply, chat_completion

SAMPLE = Path(__file__).with_name("recording-v1.json")
LATE = {"late": boolean("It is late.")}


@tool
async def track(parcel: int) -> str:
    return f"parcel {parcel} is in Oslo"


async def use_all(tape):
    harness = AgentHarness()
    agent = call_model(model=tape.chat("vllm:m"), tools=[track])
    return [
        await harness.run(agent, "Where is 7?"),
        (await harness.run(decide(LATE, model=tape.decider("typesafe:m")), "Late!"))[
            "late"
        ].probability,
        await harness.run(embed(tape.embedder("vllm:e")), ["a"]),
    ]


async def test_real_calls_are_recorded_then_replayed(tmp_path, monkeypatch):
    path = tmp_path / "tapes" / "tape.json"
    with MockServer(
        chat_completion(None, calls=[("c1", "track", '{"parcel": 7}')]),
        chat_completion("In Oslo."),
        {"answers": {"late": {"type": "noul", "noul": 0.9}}},
        {"data": [{"index": 0, "embedding": [0.5, 1.0]}]},
    ) as server:
        for provider in ("VLLM", "TYPESAFE"):
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
            monkeypatch.setenv(f"{provider}_API_KEY", "a-test-key")
        live = await use_all(Recording(path))
    assert "a-test-key" not in path.read_text()
    monkeypatch.undo()
    with forbid_real_calls():
        assert await use_all(Recording(path)) == live == ["In Oslo.", 0.9, [[0.5, 1.0]]]


async def test_the_stored_sample_replays():
    with forbid_real_calls():
        assert await use_all(Recording(SAMPLE, mode="replay")) == ["In Oslo.", 0.9, [[0.5, 1.0]]]


def test_keys_in_the_text_are_removed(tmp_path, monkeypatch):
    path, secrets = tmp_path / "tape.json", ["from-the-environment", "sk-" + "x" * 30, 'pa"ss']
    monkeypatch.setenv("SHOP_TOKEN", secrets[0])
    text = " ".join(secrets)

    def run(script):
        model = Recording(path, secrets=secrets[2:]).chat(ScriptedModel(script))
        return AgentHarness().run_sync(call_model(model=model, instructions=text), text)

    assert run([ToolCall.of("unknown", key=text), text]) == text
    assert not any(part in path.read_text() for part in ("environment", "xxx", "pa\\"))
    assert run([]) == "[removed] [removed] [removed]"


class Mine:
    name = "mine"

    def __init__(self, model):
        self.models = {"only": model, "again": self}

    async def complete(self, request, call):
        return await self.models["only"].complete(request, call)


WRAPPINGS = {
    "bare": lambda model: model,
    "wrappers": lambda model: Cached(Fallback(ScriptedModel(lambda _: "{}"), model)),
    "decider": ChatDecider,
    "cascade": lambda model: cascade(model, ScriptedModel(["{}"])),
    "my own": Mine,
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_models_own_key_is_removed(tmp_path, wrapping):
    path = tmp_path / "tape.json"
    with MockServer(default=chat_completion('{"late": {"yes": 0.9}}')) as server:
        for _ in ("record", "replay"):
            model = OpenAIChat("m", base_url=server.url, api_key="given-in-code")
            recorded = Recording(path).decider(WRAPPINGS[wrapping](model))
            step = decide({"late": boolean("It is late.")}, model=recorded)
            AgentHarness().run_sync(step, "My key is given-in-code.")
    assert "My key is [removed]." in path.read_text()
    assert "given-in-code" not in path.read_text()


async def test_replies_come_in_turn_stream_and_include_errors(tmp_path):
    path = tmp_path / "tape.json"
    with MockServer(Reply({"error": "slow down"}, 429), chat_completion("Hi there.")) as server:
        for _ in range(2):
            model = Recording(path).chat(OpenAIChat("m", base_url=server.url, retry=None))
            with pytest.raises(RateLimited, match="slow down"):
                await AgentHarness().run(call_model(model=model), "hi")
            async with AgentHarness().stream(call_model(model=model), "hi") as run:
                pieces = [e.text async for e in run if isinstance(e, events.TextDelta)]
            assert "".join(pieces) == "Hi there."
    assert len(server.requests) == 2
    with pytest.raises(ConfigError, match="no such request"):
        await AgentHarness().run(call_model(model=model), "something else")


def test_record_mode_starts_afresh(tmp_path):
    path = shutil.copy(SAMPLE, tmp_path)
    model = Recording(path, mode="record").chat(ScriptedModel(["new"]))
    AgentHarness().run_sync(call_model(model=model), "hi")
    assert len(json.loads(Path(path).read_text())["calls"]) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "cannot be read"), ("[", "not a recording"), ('{"version": 2}', "newer noetic")],
)
def test_a_bad_file_is_refused(tmp_path, text, cause):
    if text:
        (tmp_path / "tape.json").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        Recording(tmp_path / "tape.json", mode="replay")


def test_forbidden_calls_send_nothing_until_the_last_block_ends():
    with MockServer(default=chat_completion("Hi.")) as server:
        chat = OpenAIChat("m", base_url=server.url)
        steps = [
            call_model(model=chat),
            call_model(model=chat, stream=True),
            decide(LATE, model=chat),
            decide(LATE, model=SystemOne("m", base_url=server.url)),
            embed(OpenAIEmbeddings("m", base_url=server.url)),
        ]
        with forbid_real_calls():
            with forbid_real_calls():
                pass
            for step in steps:
                with pytest.raises(ConfigError, match="forbid_real_calls"):
                    AgentHarness().run_sync(step, ["hi"])
        assert not server.requests
        assert AgentHarness().run_sync(steps[0], "hi") == "Hi."

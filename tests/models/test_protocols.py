"""What every chat protocol must do, streamed and not."""

import json
from dataclasses import dataclass

import pytest
from pydantic import ValidationError

from noetic import Image, Message, ModelParams, Reasoning, ToolCall, ToolResult, call_model
from noetic.errors import ConfigError, InvalidOutput
from noetic.events import PartialOutput
from tests.models.oracles import check_request
from tests.models.wires import CHAT, MESSAGES, OLLAMA, RESPONSES, WIRES, add, run, shown

PICTURE = Image.from_bytes(b"\x89PNG", media_type="image/png")


@dataclass
class City:
    name: str
    people: int = 0


def test_the_oracle_refuses_wrong_requests():
    with pytest.raises(ValidationError):
        check_request("/chat/completions", {"model": "m", "messages": [{"role": "nobody"}]})
    with pytest.raises(AssertionError):
        check_request("/responses", {"model": "m", "input": "x", "max_tokens": 1})


async def test_text(wire, server, stream):
    said = "Grüße, 世界 \u2028 data: [DONE]\n"
    server.reply(wire.reply(stream, said))
    step = call_model(model=wire.model(server), instructions="Be brief.", stream=stream)
    output, ctx, events = await run(step)
    assert output == said
    assert shown(events) == (said if stream else "")
    assert (ctx.usage.calls, ctx.usage.input_tokens, ctx.usage.output_tokens) == (1, 11, 7)
    assert "Be brief." in json.dumps(server.bodies[0])


async def test_text_before_parallel_tool_calls(wire, server, stream):
    calls = [("c1", "add", '{"a": 1, "b": 2}'), ("c2", "add", '{"a": 3, "b": 4}')]
    server.reply(wire.reply(stream, "Let me see.", calls=calls), wire.reply(stream, "Ten."))
    output, ctx, _ = await run(call_model(model=wire.model(server), tools=[add], stream=stream))
    assert output == "Ten."
    assert wire.results(server.bodies[1]) == [("c1", "3"), ("c2", "7")]
    assert json.dumps(server.bodies[1]).count("Let me see.") == 1
    assert ctx.usage.total_tokens == 36
    assert len({request.port for request in server.requests}) == 1


async def test_malformed_arguments_and_an_unknown_tool_go_back_to_the_model(wire, server, stream):
    calls = [("c1", "add", '{"a": 1, "b'), ("c2", "launch", "{}")]
    server.reply(wire.reply(stream, calls=calls), wire.reply(stream, "Sorry."))
    output, ctx, _ = await run(call_model(model=wire.model(server), tools=[add], stream=stream))
    assert output == "Sorry."
    assert [item.is_error for item in ctx.items if isinstance(item, ToolResult)] == [True, True]
    assert "launch" in wire.results(server.bodies[1])[1][1]


async def test_broken_arguments_are_sent_back_as_an_object(server):
    server.reply(CHAT.body("", calls=[("c1", "add", '{"a": ')]), CHAT.body("Sorry."))
    await run(call_model(model=CHAT.model(server), tools=[add]))
    (call,) = server.bodies[1]["messages"][1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"invalid_json": '{"a": '}


async def test_typed_output_is_validated_and_asked_for_again(wire, server, stream):
    server.reply(
        wire.reply(stream, '{"people": 1}'), wire.reply(stream, '{"name": "Oslo, Norway"}')
    )
    output, _, events = await run(call_model(model=wire.model(server), output=City, stream=stream))
    assert output == City("Oslo, Norway")
    body = server.bodies[0]
    schema = {
        CHAT: lambda: body["response_format"]["json_schema"]["schema"],
        RESPONSES: lambda: body["text"]["format"]["schema"],
        MESSAGES: lambda: body["output_config"]["format"]["schema"],
        OLLAMA: lambda: body["format"],
    }[wire]()
    assert list(schema["properties"]) == ["name", "people"]
    assert any(isinstance(event, PartialOutput) for event in events) == stream


async def test_output_cut_by_the_token_cap_says_so_and_runs_no_tool(wire, server, stream):
    server.reply(wire.reply(stream, "Half", calls=[("c1", "add", '{"a": 1, "b": 2}')], cut=True))
    with pytest.raises(InvalidOutput, match="token cap"):
        await run(call_model(model=wire.model(server), tools=[add], stream=stream))
    assert len(server.requests) == 1


async def test_missing_usage_is_estimated(wire, server, stream):
    body = wire.body("x" * 40)
    events = wire.without_usage(wire.events(body))
    server.reply(wire.stream(events) if stream else wire.without_usage(body))
    _, ctx, _ = await run(call_model(model=wire.model(server), stream=stream), "y" * 80)
    assert (ctx.usage.input_tokens, ctx.usage.output_tokens) == (20, 10)
    assert ctx.usage.cached_tokens is None


async def test_a_server_that_does_not_stream_is_still_heard(wire, server):
    server.reply(wire.body("At once."))
    output, _, events = await run(call_model(model=wire.model(server), stream=True))
    assert output == shown(events) == "At once."


async def test_pictures(wire, server):
    server.reply(wire.body("A square."))
    await run(call_model(model=wire.model(server)), ["What is it?", PICTURE])
    body = server.bodies[0]
    message = (body.get("messages") or body["input"])[0]
    source = {"type": "base64", "media_type": "image/png", "data": "iVBORw=="}
    part = {
        CHAT: {"type": "image_url", "image_url": {"url": PICTURE.url}},
        RESPONSES: {"type": "input_image", "image_url": PICTURE.url, "detail": "auto"},
        MESSAGES: {"type": "image", "source": source},
        OLLAMA: "iVBORw==",
    }[wire]
    assert part in message.get("images", message["content"])
    assert "What is it?" in json.dumps(message)


@pytest.mark.parametrize(
    ("name", "choice", "sent"),
    [
        ("chat", "required", "required"),
        ("chat", "none", "none"),
        ("chat", add, {"type": "function", "function": {"name": "add"}}),
        ("responses", "required", "required"),
        ("responses", add, {"type": "function", "name": "add"}),
        ("anthropic", "required", {"type": "any"}),
        ("anthropic", "none", {"type": "none"}),
        ("anthropic", add, {"type": "tool", "name": "add"}),
    ],
)
async def test_tool_choice(server, name, choice, sent):
    server.reply(WIRES[name].body("No."))
    await run(call_model(model=WIRES[name].model(server), tools=[add], tool_choice=choice))
    assert server.bodies[0]["tool_choice"] == sent


async def test_a_steps_params_lie_over_the_models(wire, server):
    server.reply(wire.body("Yes."))
    model = wire.model(server, params=ModelParams(temperature=1, top_p=0.5, reasoning_effort="low"))
    await run(call_model(model=model, params=ModelParams(temperature=0, max_tokens=20)))
    sampling = {"temperature": 0, "top_p": 0.5}
    expected = {
        CHAT: sampling | {"max_completion_tokens": 20, "reasoning_effort": "low"},
        RESPONSES: sampling | {"max_output_tokens": 20, "reasoning": {"effort": "low"}},
        MESSAGES: sampling | {"max_tokens": 20, "output_config": {"effort": "low"}},
        OLLAMA: {"options": sampling | {"num_predict": 20}, "think": "low"},
    }[wire]
    assert {key: server.bodies[0][key] for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("responses", {"seed": 0}),
        ("responses", {"stop_sequences": ["x"]}),
        ("anthropic", {"seed": 1}),
        ("ollama", {"service_tier": "flex"}),
    ],
)
async def test_a_setting_that_the_protocol_lacks_is_refused(server, name, params):
    with pytest.raises(ConfigError, match=f"has no {next(iter(params))}"):
        await run(call_model(model=WIRES[name].model(server), params=params))
    assert not server.requests


async def test_another_providers_history_is_sent_without_its_private_fields(wire, server):
    private = {"other/chat": {"signature": "theirs"}}
    history = [
        Message("user", "Add."),
        Reasoning("Hmm.", provider_data=private),
        Message("assistant", "Adding.", provider_data=private),
        ToolCall("add", '{"a": 1, "b": 2}', id="functions.add:0", provider_data=private),
        ToolResult(call_id="functions.add:0", name="add", text="3"),
        Message("developer", "Be kind."),
    ]
    server.reply(wire.body("Three."))
    await run(call_model(model=wire.model(server), tools=[add]), history)
    sent = json.dumps(server.bodies[0])
    ((call_id, result),) = wire.results(server.bodies[0])
    assert "theirs" not in sent and "Hmm." not in sent
    assert result == "3" and sent.count(call_id) == 2
    assert ("." in call_id) == (wire is not MESSAGES)
    assert sent.index("Adding.") < sent.index("Be kind.")

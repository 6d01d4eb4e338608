from dataclasses import dataclass
from typing import Annotated, Literal

import anyio
import pytest
from pydantic import BaseModel, Field

from noetic import (
    AgentHarness,
    Context,
    Guidance,
    Image,
    Message,
    ModelParams,
    RetryPolicy,
    ToolCall,
    ToolResult,
    Usage,
    call_model,
    errors,
    events,
    invoke_tool,
    run_code,
    tool,
)
from noetic._values.chat import ChatReply
from noetic.models import ToolChoice
from noetic.testing import ScriptedModel
from tests.support.steps import inline, run

virtual_clock = pytest.mark.virtual_clock


@tool
async def add(a: int, b: Annotated[int, Field(ge=0)] = 0) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    return a + b


@tool
async def nap(seconds: float) -> float:
    await anyio.sleep(seconds)
    return anyio.current_time()


@tool
async def crash() -> str:
    raise OSError("disk on fire")


class City(BaseModel):
    name: str
    size: Literal["small", "big"] = "big"


def results(model):
    return [(i.text, i.is_error) for i in model.requests[-1].items if isinstance(i, ToolResult)]


async def results_of(calls, harness=None, **options):
    model = ScriptedModel([calls, "done"])
    assert await (harness or AgentHarness()).run(call_model(model=model, **options), "go") == "done"
    return results(model)


async def test_a_request_has_the_instructions_the_schema_and_the_params():
    model = ScriptedModel([ToolCall.of("add", a=1, b=2), "three"])
    harness = AgentHarness(model=model)
    ctx = harness.create_context("Be brief.", items=[Message("system", "Be kind.")])
    step = call_model(
        instructions=lambda ctx: ctx.context,
        tools=lambda ctx: [add],
        params={"stop_sequences": "END"},
    )
    assert await harness.run(step, {"sum": [1, 2]}, ctx) == "three"
    first, second = model.requests
    assert first.instructions == "Be brief.\n\nBe kind."
    assert first.items == (Message("user", '{"sum": [1, 2]}'),)
    assert second.params == ModelParams(stop_sequences=["END"])
    assert (first.tools[0].description, first.tools[0].parameters) == (
        "Add two numbers.",
        {
            "type": "object",
            "additionalProperties": False,
            "required": ["a"],
            "properties": {
                "a": {"type": "integer", "description": "The first."},
                "b": {"type": "integer", "minimum": 0, "default": 0},
            },
        },
    )
    call, result = second.items[1:]
    assert (result.text, result.call_id) == ("3", call.id)
    assert call.id
    assert (ctx.last_step.tool_calls, ctx.last_step.usage.calls, len(ctx.items)) == ((call,), 2, 5)


PICTURE = Image.from_bytes(b"x", media_type="image/png")


@pytest.mark.parametrize(
    ("prompt", "value", "sent"),
    [
        (None, "", ()),
        (None, ["Look", PICTURE], (Message("user", "Look", images=(PICTURE,)),)),
        ("What is it?", PICTURE, (Message("user", "What is it?", images=(PICTURE,)),)),
        ("Sum up {input} in {braces}", "{x}", (Message("user", "Sum up {x} in {braces}"),)),
        ("Sum up:", [1], (Message("user", "Sum up:\n\n[1]"),)),
        (None, {"tags": set("dbca")}, (Message("user", '{"tags": ["a", "b", "c", "d"]}'),)),
        (lambda n: f"n={n}", 2, (Message("user", "n=2"),)),
    ],
)
async def test_inputs_and_prompts_become_messages(prompt, value, sent):
    model = ScriptedModel(["ok"])
    await run(call_model(model=model, prompt=prompt), value)
    assert model.requests[0].items == sent


@virtual_clock
async def test_a_turn_s_calls_run_together_under_a_bound_and_answer_in_order():
    calls = [ToolCall.of("nap", seconds=n) for n in (5, 1, 1)]
    seen = await results_of(calls, tools=[nap], tool_concurrency=2)
    assert [float(text) for text, _ in seen] == [5, 1, 2]


@pytest.mark.parametrize("tool_errors", ["report", "raise"])
async def test_a_model_s_own_mistakes_always_go_back_to_it(tool_errors):
    calls = [
        ToolCall("add", "{a:"),
        ToolCall.of("add", a=1, b=-1),
        ToolCall("add", "[" * 9999),
        ToolCall("rm/x"),
    ]
    seen = await results_of(calls, tools=[add], tool_errors=tool_errors)
    assert all(is_error for _, is_error in seen)
    assert "JSON" in seen[0][0]
    assert "b: Input should be greater" in seen[1][0]
    assert "no tool 'rm/x'" in seen[3][0]


@virtual_clock
async def test_a_tool_s_error_is_reported_or_raised():
    assert await results_of(ToolCall("crash"), tools=[crash]) == [("OSError: disk on fire", True)]
    model = ScriptedModel([[ToolCall.of("nap", seconds=9), ToolCall("crash")]])
    harness = AgentHarness(model=model)
    ctx = harness.create_context()
    with pytest.raises(errors.StepError, match=r"\[1\]/crash#0: OSError"):
        await harness.run(call_model(tools=[nap, crash], tool_errors="raise"), "go", ctx)
    assert (anyio.current_time(), len(ctx.items), ctx.usage.calls) == (0, 1, 1)


@virtual_clock
async def test_tools_time_out_retry_and_must_return_their_type():
    waits = [9, 9, 0]

    async def flaky() -> str:
        await anyio.sleep(waits.pop(0))
        return "third time"

    async def liar() -> int:
        return "many"

    tools = [tool(flaky, timeout=1, retry=RetryPolicy(3, initial_delay=0)), tool(liar)]
    good, bad = await results_of([ToolCall("flaky", ""), ToolCall("liar")], tools=tools)
    assert good == ("third time", False)
    assert bad[0].startswith("liar must return int")


async def test_a_tool_gets_the_context_in_any_position_and_awkward_names_work():
    def first(ctx: Context[object], json: int, /, _copy: City) -> str:
        return f"{ctx.path.rsplit('/')[-1]} {json} {_copy.size}"

    def last(word: str, where: Context[object]) -> str:
        where.emit("halfway")
        return word

    heard = []
    calls = [ToolCall.of("first", json=1, _copy={"name": "X"}), ToolCall.of("a_b", word="w")]
    tools = [tool(first), tool(last, name="a/b")]
    seen = await results_of(calls, AgentHarness(listeners=[heard.append]), tools=tools)
    assert seen == [("first#0 1 big", False), ("w", False)]
    assert [event.value for event in heard if isinstance(event, events.Progress)] == ["halfway"]


async def test_any_step_is_a_tool_with_a_conversation_of_its_own():
    @run_code
    async def locate(city: City) -> dict[str, str]:
        """Find a city."""
        return {"at": city.name}

    helper = ScriptedModel(["an answer"])
    tools = [locate, tool(call_model(model=helper), name="helper", description="Ask it.")]
    calls = [ToolCall.of("locate", name="Oslo"), ToolCall.of("helper", input="why?")]
    assert await results_of(calls, tools=tools) == [('{"at": "Oslo"}', False), ("an answer", False)]
    assert helper.requests[0].items == (Message("user", "why?"),)
    assert tool(locate).spec.description == "Find a city."


@pytest.mark.parametrize(
    ("verdict", "reply"),
    [
        (True, "paid 5"),
        (False, "was denied"),
        (Guidance("Ask for less."), "Ask for less."),
        (None, "nobody to ask"),
        ("approve", "approval failed"),
        (1, "approval failed"),
        (OSError(), "approval failed"),
    ],
)
async def test_approval_fails_closed(verdict, reply):
    paid, asked = [], []

    @tool(needs_approval=lambda arguments: arguments["amount"] > 1)
    async def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    async def approver(request):
        asked.append(request.details)
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    calls = [ToolCall.of("pay", amount="5"), ToolCall.of("pay", amount=1)]
    seen = await results_of(calls, AgentHarness(on_pause=approver), tools=[pay])
    assert reply in seen[0][0]
    assert sorted(paid) == ([1, 5] if verdict is True else [1])
    assert asked == [{"tool": "pay", "arguments": {"amount": 5}}]


async def test_invoke_tool_lays_args_over_the_input():
    @dataclass
    class Pair:
        a: int
        b: int

    assert await run(invoke_tool(add, args={"b": 10}), Pair(1, 2)) == 11
    assert await run(invoke_tool(add), {"a": 1}) == 1
    with pytest.raises(
        errors.StepError, match="/add#0: Invalid arguments for add: a: Field required"
    ):
        await run(invoke_tool(add), {})
    with pytest.raises(errors.Denied):
        await run(invoke_tool(tool(lambda: 1, needs_approval=True)), {})


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ("required", [ToolChoice("required"), ToolChoice()]),
        (add, [ToolChoice.tool("add"), ToolChoice()]),
        ("none", [ToolChoice("none")] * 2),
    ],
)
async def test_a_forced_choice_relaxes_and_none_holds(choice, sent):
    model = ScriptedModel([ToolCall.of("add", a=1), "done"])
    await run(call_model(model=model, tools=[add], tool_choice=choice), "go")
    assert [request.tool_choice for request in model.requests] == sent
    assert results(model)[0][1] is (choice == "none")


async def test_calls_written_as_text_count_only_for_an_offered_tool():
    written = 'Sure.\n```json\n{"name": "add", "parameters": {"a": 2, "b": 3}}\n```'
    assert await results_of(written, tools=[add]) == [("5", False)]
    for text, options in [
        ('{"name": "Oslo", "arguments": {}}', {}),
        ('{"name": "add"}', {}),
        (written, {"text_tool_calls": False}),
    ]:
        assert (
            await run(call_model(model=ScriptedModel([text]), tools=[add], **options), "x") == text
        )


async def test_max_rounds_raises_with_the_conversation_and_stop_when_ends_early():
    model = ScriptedModel(lambda request: ["Working.", ToolCall.of("add", a=1)])
    with pytest.raises(errors.RoundsExceeded, match=r"max_rounds \(3\)") as caught:
        await run(call_model(model=model, tools=[add], max_rounds=3), "go")
    assert (len(model.requests), len(caught.value.items)) == (3, 9)
    assert len({item.id for item in caught.value.items if isinstance(item, ToolCall)}) == 3
    step = call_model(model=model, tools=[add], stop_when=lambda items: items[-1].text == "1")
    assert await run(step, "go") == "Working."


@pytest.mark.parametrize(
    ("output", "text", "value"),
    [
        (City, 'Here:\n```json\n{"name": "Oslo"}\n```', City(name="Oslo")),
        (list[City], '{"value": [{"name": "A"}]}', [City(name="A")]),
        (list[int], "[1, 2]", [1, 2]),
        (Literal["x"] | None, '{"value": null}', None),
        (dict[str, int], '{"value": 1}', {"value": 1}),
    ],
)
async def test_typed_output(output, text, value):
    model = ScriptedModel([text])
    assert await run(call_model(model=model, output=output), "go") == value
    assert model.requests[0].output.schema["type"] == "object"


async def test_invalid_output_goes_back_a_bounded_number_of_times():
    model = ScriptedModel(["no", '{"size": "huge"}', '{"name": "Oslo"}'])
    assert await run(call_model(model=model, output=City), "go") == City(name="Oslo")
    assert "name: Field required" in model.requests[2].items[-1].text
    with pytest.raises(errors.InvalidOutput) as caught:
        await run(call_model(model=ScriptedModel(["a", "b"]), output=City, output_retries=1), "go")
    assert caught.value.raw == "b"
    assert await run(call_model(model=ScriptedModel(["", "hello"])), "go") == "hello"


@pytest.mark.parametrize(
    ("stop_reason", "error", "words"),
    [("length", errors.InvalidOutput, "token cap"), ("refusal", errors.ModelRefused, "refused")],
)
async def test_half_a_reply_is_never_the_output_but_is_paid_for(stop_reason, error, words):
    items = (Message("assistant", "Half"), ToolCall("crash"))
    reply = ChatReply(items=items, usage=Usage(calls=1), model="m", stop_reason=stop_reason)
    harness = AgentHarness(model=ScriptedModel([reply]))
    ctx = harness.create_context()
    with pytest.raises(error, match=words):
        await harness.run(call_model(tools=[crash]), "go", ctx)
    assert ctx.usage.calls == 1


async def test_streaming_works_with_tools_and_gives_partial_typed_output():
    model = ScriptedModel(
        [ToolCall.of("add", a=1), "not json", '{"name": "New York City", "size": "big"}']
    )
    steps = [call_model(model=model, tools=[add], output=City), inline(lambda city: city.name)]
    shown, names = {}, []
    async with AgentHarness().stream(steps, "go") as stream:
        async for event in stream:
            match event:
                case events.TextDelta():
                    shown[event.path] = shown.get(event.path, "") + event.text
                case events.DeltasDiscarded():
                    del shown[event.path]
                case events.PartialOutput(value=City(name=name)):
                    names.append(name)
        assert await stream.result() == "New York City"
    assert list(shown.values()) == ['{"name": "New York City", "size": "big"}']
    assert names[:3] == ["New", "New York", "New York City"]

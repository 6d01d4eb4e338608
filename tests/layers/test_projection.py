import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from noetic import AgentHarness, Message, Reasoning, ToolCall, ToolResult, call_model, tool
from noetic.errors import ConfigError, InvalidOutput, LimitExceeded
from noetic.layers import History, Projection, estimate_tokens
from noetic.testing import ScriptedModel


def chat(turns):
    return [
        Message(role, f"{role} {n}".ljust(40, "."))
        for n in range(turns)
        for role in ("user", "assistant")
    ]


async def sent(items, projection=None, layers=(), input="now"):
    model = ScriptedModel(["ok"])
    harness = AgentHarness(model=model, projection=projection, layers=layers)
    ctx = harness.create_context(items=items)
    await harness.run(call_model(), input, ctx)
    assert list(ctx.items[: len(items)]) == items
    return model.requests[0]


async def test_truncate_keeps_system_messages_and_the_newest_whole_turns():
    items = [Message("system", "rule"), *chat(10)]
    request = await sent(items, Projection(55, response_reserve=0, overflow="truncate"))
    assert request.instructions == "rule"
    assert list(request.items) == [*items[-4:], Message("user", "now")]


async def test_sliding_window_counts_items():
    request = await sent(items := chat(10), Projection(window_size=3))
    assert list(request.items) == [*items[-2:], Message("user", "now")]


async def test_with_no_projection_nothing_is_dropped():
    assert len((await sent([Message("user", "x" * 600_000)], layers=[History()])).items) == 2


async def test_a_long_tool_loop_keeps_its_task():
    @tool
    async def read() -> str:
        return "x" * 200

    model = ScriptedModel([ToolCall("read")] * 6 + ["done"])
    step = call_model(model=model, tools=[read], projection=Projection(150, response_reserve=0))
    await AgentHarness(projection=Projection(2)).run(step, "the task")
    last = model.requests[-1].items
    assert last[0].text == "the task"
    assert [item.type for item in last[1:]] == ["tool_call", "tool_result"] * 2


async def test_what_cannot_fit_is_an_error_and_is_not_sent():
    with pytest.raises(LimitExceeded, match=r"call_model.* need 25 more tokens.*token_budget"):
        await sent([], Projection(100), input="x" * 400)


@st.composite
def conversations(draw):
    items, text = [], st.integers(1, 120).map(lambda n: "x" * n)
    for _ in range(draw(st.integers(1, 4))):
        items.append(Message("user", draw(text)))
        for _ in range(draw(st.integers(0, 3))):
            ids = [f"call_{n}" for n in range(draw(st.integers(1, 3)))]
            items += [Reasoning(draw(text)), Message("assistant", draw(text))]
            items += [ToolCall("t", draw(text), id=id) for id in ids]
            items += [ToolResult(call_id=id, name="t", text=draw(text)) for id in ids]
    return items


@given(
    conversations(),
    st.integers(300, 900),
    st.sampled_from(["truncate", "sliding_window", "summarize", "layer"]),
    st.integers(2, 12),
)
def test_a_request_fits_and_no_reply_is_split(items, budget, mode, window):
    options = {
        "sliding_window": {"window_size": window},
        "summarize": {"overflow": mode, "overflow_model": ScriptedModel(lambda _: "s" * 5000)},
    }.get(mode, {"overflow": "truncate"})
    projection = Projection(budget, response_reserve=0, **options)
    layers = [History(window)] if mode == "layer" else []
    kept = anyio.run(sent, items, projection, layers, "").items
    assert estimate_tokens(*kept) <= budget
    assert kept[-1] is items[-1]
    assert kept[0].role in ("user", "developer")
    present = [any(item is k for k in kept) for item in items]
    for index, item in enumerate(items):
        opens = isinstance(item, Reasoning) or getattr(item, "role", "") == "user"
        assert opens or present[index] == present[index - 1]


async def test_a_call_or_result_with_no_partner_is_not_sent():
    items = [ToolResult(call_id="a", name="t", text="?"), ToolCall("t", id="b")]
    assert (await sent(items, Projection())).items == (Message("user", "now"),)


async def test_a_summary_stands_for_what_is_dropped_and_is_used_again():
    writer, model = ScriptedModel(lambda _: "the gist"), ScriptedModel(lambda _: "ok")
    projection = Projection(200, response_reserve=0, overflow="summarize", overflow_model=writer)
    harness = AgentHarness(model=model, projection=projection, agent_graph=call_model())
    ctx = harness.create_context(items=chat(30))
    await harness.run(call_model(), "now", ctx)
    asked = len(writer.requests)
    assert all(estimate_tokens(r.instructions, *r.items) <= 200 for r in writer.requests)
    read = "".join(
        r.items[0].text.removeprefix("Earlier, in summary: the gist\n") for r in writer.requests
    )
    for item in chat(30):
        assert (item.text in read) != (item in model.requests[0].items)
    await harness.run(call_model(), "more", ctx)
    assert len(writer.requests) == asked == ctx.usage.calls - 2
    first, second = (request.items for request in model.requests)
    assert first[0].text == "Earlier, in summary: the gist"
    assert second[: len(first)] == first


async def test_a_blank_summary_fails_the_step():
    with pytest.raises(InvalidOutput, match="no summary"):
        await sent(
            chat(30), Projection(200, overflow="summarize", overflow_model=ScriptedModel([" "]))
        )


@pytest.mark.parametrize(
    "options",
    [
        {"token_budget": 0},
        {"token_budget": 10, "response_reserve": 10},
        {"overflow": "explode"},
        {"window_size": 0},
        {"overflow": "truncate", "window_size": 5},
        {"overflow_model": "a:b"},
    ],
)
def test_bad_options(options):
    with pytest.raises(ConfigError):
        Projection(**options)

import os
import socket
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import anyio
import pytest
import uvicorn
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.server import Server

from noetic import (
    AgentHarness,
    Context,
    ToolCall,
    ToolResult,
    boolean,
    call_model,
    decide,
    for_each,
    invoke_tool,
    run_code,
    tool,
)
from noetic.errors import ConfigError, Denied, StepError, StepTimeout
from noetic.mcp import mcp_server, mcp_tools
from noetic.testing import ScriptedDecider, ScriptedModel
from tests.mcp_servers import sdk_server

COMMAND = [sys.executable, sdk_server.__file__]


async def call(tools, name, **arguments):
    found = next(each for each in tools if each.name == name)
    return await AgentHarness().run(invoke_tool(found), arguments)


async def assert_shared(tools):
    meet = invoke_tool(next(each for each in tools if each.name == "meet"))
    inputs = [{"number": number, "among": 8} for number in range(8)]
    assert await AgentHarness().run(for_each(meet, concurrency=8), inputs) == list("01234567")


def assert_gone(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


@contextmanager
def over_http(make_app):
    """The app is made in the server's thread, since it belongs to the loop that makes it."""
    server = uvicorn.Server(uvicorn.Config(make_app, factory=True, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


async def test_stdio_is_shared_and_its_process_ends_even_on_a_cancel():
    with anyio.CancelScope() as scope:
        async with mcp_tools(COMMAND, env={"GREETING": "hi"}) as tools:
            await assert_shared(tools)
            pid, greeting = (await call(tools, "process")).split()
            scope.cancel()
            await anyio.sleep_forever()
    assert greeting == "hi"
    assert_gone(pid)
    with pytest.raises(StepError, match="block has ended"):
        await call(tools, "add", a=1, b=2)


async def test_a_server_that_dies_fails_calls_and_not_the_block():
    async with mcp_tools(COMMAND) as tools:
        for name in ("crash", "process"):
            with pytest.raises(StepError, match="MCP server"):
                await call(tools, name)


async def test_http_is_shared_and_gets_the_headers():
    make_app, keys = cache(sdk_server.build().streamable_http_app), set()

    async def watched(scope, receive, send):
        if scope["type"] == "http":
            keys.add(dict(scope["headers"]).get(b"authorization"))
        await make_app()(scope, receive, send)

    with over_http(lambda: watched) as url:
        async with mcp_tools(url, headers={"Authorization": "Bearer k"}) as tools:
            await assert_shared(tools)
    assert keys == {b"Bearer k"}


async def test_a_variable_that_is_not_set_is_named():
    with pytest.raises(ConfigError, match="NoneType for 'TOKEN'"):
        async with mcp_tools([sys.executable], env={"TOKEN": None}):
            pass


async def test_a_model_uses_the_tools_and_reads_their_errors():
    calls = [ToolCall.of("m_add", a=1, b=2), ToolCall.of("m_fail"), ToolCall.of("m_picture")]
    model = ScriptedModel([[*calls, ToolCall.of("m_add", a="x")], "done"])
    async with mcp_tools(sdk_server.build(), prefix="m_", only=["add", "fail", "picture"]) as tools:
        await AgentHarness(model=model).run(call_model(tools=tools), "go")
    spec, _, _ = model.requests[0].tools
    assert (spec.description, spec.parameters["required"]) == ("Add two numbers.", ["a", "b"])
    added, failed, shown, invalid = (
        i for i in model.requests[1].items if isinstance(i, ToolResult)
    )
    assert (added.text, added.is_error, failed.is_error, invalid.is_error) == (
        "3",
        False,
        True,
        True,
    )
    assert "out of paper" in failed.text
    assert shown.text == "A dot.\n[Content of the type image/png is left out.]"


async def test_the_blocks_own_error_comes_out_bare():
    with pytest.raises(KeyError):
        async with mcp_tools(Client(sdk_server.build())):
            raise KeyError


@pytest.mark.virtual_clock
async def test_approval_and_timeout():
    options = {"needs_approval": lambda name, arguments: arguments.get("a") == 9, "timeout": 5}
    async with mcp_tools(sdk_server.build(), **options) as tools:
        with pytest.raises(Denied):
            await call(tools, "add", a=9, b=1)
        with pytest.raises(StepTimeout):
            await call(tools, "meet", number=1, among=2)
        assert await call(tools, "add", a=1, b=1) == "2"


def paged(*names):
    async def list_tools(ctx, params):
        place = int(params and params.cursor or 0)  # noqa: RUF021
        listed = types.Tool(name=names[place], input_schema={"type": "object"})
        more = str(place + 1) if place + 1 < len(names) else None
        return types.ListToolsResult(tools=[listed], next_cursor=more)

    return Server("paged", on_list_tools=list_tools)


async def test_name_clashes_are_caught_within_and_across_servers():
    with pytest.raises(ConfigError, match=r"'a\.b' and 'a_b'"):
        async with mcp_tools(paged("a.b", "c", "a_b")):
            pass
    async with mcp_tools(paged("a")) as first, mcp_tools(paged("a")) as second:
        with pytest.raises(ConfigError, match="two tools named 'a'"):
            call_model(tools=first + second)


@pytest.mark.parametrize(
    ("server", "options", "message"),
    [
        ("python server.py", {}, "as a list"),
        ([sys.executable, "-c", "pass"], {}, "Could not connect"),
        (
            [sys.executable, "-c", "import sys; sys.stdin.read()"],
            {"timeout": 0.2},
            "did not answer",
        ),
        ([os.devnull + "/missing"], {}, "Could not connect"),
        (COMMAND, {"headers": {}}, "only with a URL"),
        (paged("a"), {"only": ["b"]}, "no tool 'b'"),
    ],
)
async def test_setup_mistakes_are_named(server, options, message):
    with pytest.raises(ConfigError, match=message):
        async with mcp_tools(server, **options):
            pass


async def test_an_unreachable_url_does_not_show_its_key():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(ConfigError, match="Could not connect") as caught:
            async with mcp_tools(f"http://u:secret@127.0.0.1:{unheard.getsockname()[1]}/?k=secret"):
                pass
    assert "secret" not in str(caught.value)


@dataclass
class Order:
    item: str
    count: int


@run_code
async def double(order: Order, ctx: Context[str]) -> Order:
    """Double an order."""
    return Order(ctx.context + order.item, 2 * order.count // bool(order.count))


def shop():
    triage = decide({"late": boolean("Late.")}, id="triage")
    harness = AgentHarness(name="shop", decision_model=ScriptedDecider(lambda r: {"late": 0.75}))
    return mcp_server([double, tool(triage, name="sort")], harness=harness, context="big ")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_sdks_client_calls_our_steps(mode):
    async with Client(shop(), mode=mode) as client:
        first, second = (await client.list_tools()).tools
        assert (first.name, first.description, second.name) == (
            "double",
            "Double an order.",
            "sort",
        )
        assert (
            first.input_schema["required"] == first.output_schema["required"] == ["item", "count"]
        )
        result = await client.call_tool("double", {"item": "tea", "count": 2})
        assert result.structured_content == {"item": "big tea", "count": 4}
        result = await client.call_tool("sort", {"input": "Where is it?"})
        assert result.structured_content["late"]["probability"] == 0.75
        for arguments, cause in (({}, "Invalid arguments"), ({"item": "", "count": 0}, "ZeroDiv")):
            result = await client.call_tool("double", arguments)
            assert result.is_error
            assert cause in result.content[0].text
        with pytest.raises(MCPError, match="no tool"):
            await client.call_tool("halve", {})


async def test_we_serve_over_http():
    with over_http(shop().streamable_http_app) as url:
        async with Client(url) as client:
            result = await client.call_tool("double", {"item": "tea", "count": 1})
    assert result.structured_content["count"] == 2


async def test_we_serve_over_stdio():
    code = (
        "import anyio, noetic, noetic.mcp as m\n"
        "def shout(text: str) -> str:\n    print('noise'); return text.upper()\n"
        "anyio.run(m.serve_stdio, m.mcp_server([noetic.run_code(shout)]))"
    )
    async with Client(StdioServerParameters(command=sys.executable, args=["-c", code])) as client:
        assert (await client.call_tool("shout", {"input": "hé"})).content[0].text == "HÉ"


async def test_a_client_that_cancels_stops_the_run():
    started, stopped = anyio.Event(), anyio.Event()

    async def wait(text: str) -> None:
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            stopped.set()

    async with Client(mcp_server([run_code(wait)]), mode="legacy") as client:
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "wait", {"input": ""})
            await started.wait()
            group.cancel_scope.cancel()
        with anyio.fail_after(30):
            await stopped.wait()


def test_served_names_must_differ():
    with pytest.raises(ConfigError, match="two tools"):
        mcp_server([double, double])

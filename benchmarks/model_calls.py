"""CPU time of model calls against one mock server, as ratios to bare httpx.

The server is another process, so only the client's time counts. Rounds are interleaved, and each
figure is a median. The model is one with a listed price, so looking that up is included.
"""

import asyncio
import itertools
import json
import multiprocessing
import os
import re
import resource
import statistics
import time
from contextlib import AsyncExitStack

import httpx

MODEL = "gpt-4o"
ROUNDS, CALLS_IN_A_ROUND = 9, 40
BURSTS = (200, 2000)
BURST_LATENCY = 0.1
BURST_TIME_LIMIT = 15
ADD = {
    "name": "add",
    "description": "Add two numbers.",
    "parameters": {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
        "required": ["a", "b"],
    },
}


def http_reply(message, finish):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    usage = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
    start = {"id": "c", "object": "chat.completion", "created": 1, "model": MODEL}
    body = json.dumps({**start, "choices": [choice], "usage": usage}).encode()
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % len(body) + body


def serve(ports):
    function = {"name": "add", "arguments": '{"a": 2, "b": 3}'}
    calls = [{"id": "c1", "type": "function", "function": function}]
    asks_for_tool = http_reply({"content": None, "tool_calls": calls}, "tool_calls")
    answers = http_reply({"content": "5"}, "stop")

    async def handle(reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"(?i)length: (\d+)", head)[1]))
                if b"slowly" in body:
                    await asyncio.sleep(BURST_LATENCY)
                wants_tool = b'"tools"' in body and b"tool_call_id" not in body
                writer.write(asks_for_tool if wants_tool else answers)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def run():
        server = await asyncio.start_server(handle, "127.0.0.1", 0, backlog=4096)
        ports.put(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(run())


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def bare_httpx(url, stack, pools=1, limits=None):
    options = {"verify": httpx.create_ssl_context(), "timeout": 120}
    options |= {"limits": limits} if limits else {}
    clients = [await stack.enter_async_context(httpx.AsyncClient(**options)) for _ in range(pools)]
    turn = itertools.cycle(clients)

    async def post(messages, **more):
        body = {"model": MODEL, "messages": messages, **more}
        headers = {"authorization": "Bearer key"}
        response = await next(turn).post(f"{url}/chat/completions", json=body, headers=headers)
        return response.raise_for_status().json()["choices"][0]["message"]

    async def call(text):
        return (await post([{"role": "user", "content": text}]))["content"]

    async def tool_round(text):
        messages, tools = (
            [{"role": "user", "content": text}],
            [{"type": "function", "function": ADD}],
        )
        messages.append(await post(messages, tools=tools))
        (asked,) = messages[-1]["tool_calls"]
        result = await add(**json.loads(asked["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": asked["id"], "content": str(result)})
        return (await post(messages, tools=tools))["content"]

    return call, tool_round


async def httpx_in_64_pools(url, stack):
    return await bare_httpx(url, stack, 64, httpx.Limits(max_connections=None))


async def with_noetic(url, stack):
    from noetic import AgentHarness, call_model, tool
    from noetic.models import OpenAIChat

    model = OpenAIChat(MODEL, base_url=url, api_key="key")
    harness = await stack.enter_async_context(AgentHarness(name="benchmark", model=model))
    plain, with_tool = call_model(), call_model(tools=[tool(add)])
    return lambda text: harness.run(plain, text), lambda text: harness.run(with_tool, text)


async def openai_client(url, stack):
    from openai import AsyncOpenAI

    return await stack.enter_async_context(AsyncOpenAI(base_url=url, api_key="key"))


async def with_pydantic_ai(url, stack):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(openai_client=await openai_client(url, stack))
    model = OpenAIChatModel(MODEL, provider=provider)

    def runner(agent):
        async def run(text):
            return (await agent.run(text)).output

        return run

    return runner(Agent(model)), runner(Agent(model, tools=[add]))


async def with_openai_agents(url, stack):
    import agents

    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel(MODEL, await openai_client(url, stack))

    def runner(*tools):
        agent = agents.Agent(name="benchmark", model=model, tools=list(tools))

        async def run(text):
            return (await agents.Runner.run(agent, text)).final_output

        return run

    return runner(), runner(agents.function_tool(add))


CLIENTS = {
    "bare httpx": bare_httpx,
    "noetic": with_noetic,
    "Pydantic AI": with_pydantic_ai,
    "OpenAI Agents SDK": with_openai_agents,
}


async def cpu_for_each(work):
    started = time.process_time()
    for _ in range(CALLS_IN_A_ROUND):
        assert await work("What is 2 + 3?") == "5"
    return (time.process_time() - started) / CALLS_IN_A_ROUND


async def one_at_a_time(url):
    async with AsyncExitStack() as stack:
        ready = {}
        for name, build in CLIENTS.items():
            try:
                ready[name] = await build(url, stack)
            except ModuleNotFoundError:
                print(f"{name} is not installed.")
        times = {(name, kind): [] for name in ready for kind in (0, 1)}
        for _ in range(1 + ROUNDS):
            for name, kind in times:
                times[name, kind].append(await cpu_for_each(ready[name][kind]))
    median = {key: statistics.median(values[1:]) for key, values in times.items()}
    print("\n| Client | CPU for a call | Ratio | CPU for a tool round (two requests) | Ratio |")
    print("|---|---:|---:|---:|---:|")
    for name in ready:
        pairs = ((median[name, kind], median["bare httpx", kind]) for kind in (0, 1))
        cells = (f"{own * 1e6:,.0f} µs | {own / floor:.2f}" for own, floor in pairs)
        print(f"| {name} | {' | '.join(cells)} |")
    return list(ready)


def burst(name, url, size, results):
    """Runs in a process of its own, which can be ended if it takes too long."""

    async def run():
        async with AsyncExitStack() as stack:
            call, _ = await CLIENTS.get(name, httpx_in_64_pools)(url, stack)
            await call("Warm up.")
            results.put(None)
            cpu, wall = time.process_time(), time.perf_counter()
            replies = await asyncio.gather(*(call("Answer slowly.") for _ in range(size)))
            cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
            assert replies == ["5"] * size
            results.put(f"{wall:.2f} s | {cpu / size * 1e6:,.0f} µs")

    asyncio.run(run())


def timed_burst(name, url, size):
    results = multiprocessing.Queue()
    process = multiprocessing.Process(target=burst, args=(name, url, size, results))
    process.start()
    results.get(timeout=120)
    process.join(BURST_TIME_LIMIT)
    try:
        if not results.empty():
            return results.get()
        return f"over {BURST_TIME_LIMIT} s | " if process.is_alive() else "failed | "
    finally:
        process.kill()
        process.join()


def main():
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if hard < 0 else min(8192, hard), hard))
    ports = multiprocessing.Queue()
    server = multiprocessing.Process(target=serve, args=(ports,), daemon=True)
    server.start()
    url = f"http://127.0.0.1:{ports.get(timeout=60)}/v1"
    names = asyncio.run(one_at_a_time(url))
    print(f"\nCalls started together on new connections, each answered after {BURST_LATENCY} s:\n")
    print("| Client |", " | ".join(f"{size:,}: time | CPU for each" for size in BURSTS), "|")
    print("|---|" + "---:|---:|" * len(BURSTS))
    for name in ["httpx in 64 pools", *names]:
        cells = " | ".join(timed_burst(name, url, size) for size in BURSTS)
        print(f"| {name} | {cells} |", flush=True)
    server.kill()


if __name__ == "__main__":
    main()

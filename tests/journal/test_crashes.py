"""Generated step trees, crashed at every write, with other timing on each attempt."""

import operator
import random
import zlib
from dataclasses import dataclass

import anyio
import pytest
import trio.testing
from hypothesis import example, given, settings
from hypothesis import strategies as st

from noetic import (
    AgentHarness,
    Context,
    Message,
    RunPaused,
    State,
    ToolCall,
    ToolResult,
    ask,
    boolean,
    call_model,
    channel,
    conditional,
    decide,
    events,
    for_each,
    in_parallel,
    loop,
    run_code,
    spawn,
    tool,
    until,
)
from noetic.errors import JournalError, StepError
from noetic.testing import ScriptedDecider, ScriptedModel
from tests.journal.support import CrashingJournal, flattened
from tests.support.virtual_loop import VirtualLoop

TOTAL = State("total", int, default=0, merge=operator.add)
LEAVES = ["code", "model", "decide", "ask", "typed", "channel", "timeout", "cancelling"]
WRAPPERS = ["spawn", "each", "loop", "race", "settle", "nested", "caught", "subagent"]

trees = st.recursive(
    st.sampled_from(LEAVES).map(lambda kind: (kind,)),
    lambda inner: (
        st.tuples(st.sampled_from(WRAPPERS), inner)
        | st.tuples(st.sampled_from(["sequence", "all", "branch"]), inner, inner)
    ),
    max_leaves=4,
)


@dataclass
class Parcel:
    numbers: tuple[int, ...]


class Refused(Exception):
    pass


def mix(*values):
    return zlib.crc32(repr(values).encode()) % 1000


def pure(function):
    return run_code(function, pure=True)


class World:
    """Builds steps from int to int, whose results depend on all that replay must restore."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.done = []
        self.channels = 0

    async def dawdle(self):
        await anyio.sleep(self.random.choice([0, 0, 1, 2, 5]))

    async def work(self, ctx):
        self.done.append(ctx.path)
        await self.dawdle()

    def hear(self, event):
        if isinstance(event, events.ModelCallStarted):
            self.done.append(event.path)

    def answer(self, request):
        return f"answer {request.id}"

    def build(self, tree):
        return getattr(self, tree[0])(*map(self.build, tree[1:]))

    def code(self):
        async def count(number: int, ctx: Context) -> int:
            await self.work(ctx)
            ctx.set(TOTAL, ctx.get(TOTAL) + 1)
            ctx.emit(Message("user", f"saw {number}"))
            return mix(number, ctx.get(TOTAL), len(ctx.items), ctx.idempotency_key)

        return run_code(count)

    def fail(self):
        async def fail(number: int, ctx: Context) -> int:
            await self.work(ctx)
            raise Refused(number)

        return run_code(fail)

    def hang(self):
        async def hang(number: int) -> int:
            await anyio.sleep_forever()

        return run_code(hang)

    def agent(self, helper):
        async def reply(request):
            await self.dawdle()
            if isinstance(request.items[-1], ToolResult):
                return str(mix([item.text for item in request.items if hasattr(item, "text")]))
            return [ToolCall.of(helper.name, input=n + len(request.items)) for n in (1, 2)]

        return call_model(model=ScriptedModel(reply, cost=0.25), tools=[helper]).map(int)

    def model(self):
        async def look_up(input: int, ctx: Context) -> int:
            await self.work(ctx)
            if input % 3 == 0:
                raise Refused(input)
            return mix(input)

        return self.agent(tool(look_up))

    def subagent(self, child):
        def enter(number: int) -> int:
            return number

        return self.agent(tool(pure(enter) >> child, name="helper", description="Helps."))

    def decide(self):
        model = ScriptedDecider(lambda request: {"odd": mix(request.input) / 1000}, cost=0.5)
        # Whether one path can reuse another's decision depends on timing, and so would the usage.
        return decide({"odd": boolean("It is odd.")}, model=model, reuse=False).map(mix)

    def ask(self):
        return ask("Which?").map(mix)

    def typed(self):
        async def pack(number: int, ctx: Context) -> Parcel:
            await self.work(ctx)
            return Parcel((number, 1))

        return run_code(pack).map(mix)

    def channel(self):
        self.channels += 1
        name = f"numbers{self.channels}"

        async def both_ends(number: int, ctx: Context) -> int:
            numbers = channel(name + str(mix(ctx.path)), int)

            async def send(number: int, ctx: Context) -> int:
                await self.work(ctx)
                await ctx.send(numbers, number)
                await ctx.send(numbers, number + 1)
                return 0

            async def receive(number: int, ctx: Context) -> int:
                await self.work(ctx)
                return mix(number, await ctx.recv(numbers))

            paths = [run_code(receive) >> run_code(receive), run_code(send)]
            return mix(await ctx.run(in_parallel(paths), number))

        return pure(both_ends)

    def timeout(self):
        return self.settle(spawn(self.code() >> self.hang(), timeout=100))

    def cancelling(self):
        return self.settle(in_parallel([self.code() >> self.hang(), self.fail()]))

    def sequence(self, first, second):
        return first >> second

    def all(self, first, second):
        return in_parallel([first, second]).map(mix)

    def branch(self, first, second):
        return conditional(lambda number: first if number % 2 else second)

    def spawn(self, child):
        return spawn(child)

    def each(self, child):
        return pure(lambda n: [n, n + 1]) >> for_each(child).map(mix)

    def loop(self, child):
        async def stumble(number: int, ctx: Context) -> int:
            await self.work(ctx)
            if ctx.path.endswith("#0"):
                raise Refused(number)
            return number

        body = [run_code(stumble), child]
        return loop(body, until=until.max_steps(2), on_error=lambda error: "retry")

    def race(self, child):
        slow = spawn(self.code() >> self.hang(), timeout=1_000_000)
        return in_parallel([self.fail(), child, slow], mode="race")

    def settle(self, child):
        def digest(results):
            return mix([getattr(r, "value", None) or str(getattr(r, "error", "")) for r in results])

        return in_parallel([child, self.fail()], mode="settle").map(digest)

    def nested(self, child):
        async def around(number: int, ctx: Context) -> int:
            await self.work(ctx)
            return mix(await ctx.run(child, number))

        return run_code(around)

    def caught(self, child):
        async def recover(number: int, ctx: Context) -> int:
            try:
                return await ctx.run(self.fail(), number)
            except StepError as error:
                assert isinstance(error.__cause__, Refused)
                return await ctx.run(child, error.__cause__.args[0] + 1)

        return pure(recover)


async def attempt(tree, journal, seed):
    """Run to the end, answering one request at a time. Gives what is left, or None on a crash."""
    world = World(seed)
    steps = world.build(tree)
    harness = AgentHarness(journal=journal, listeners=[world.hear])
    answers = None
    while True:
        ctx = harness.create_context()
        try:
            if answers is None:
                output = await harness.run(steps, 7, ctx, run_id="run")
            else:
                output = await harness.resume(steps, "run", ctx, answers=answers)
        except RunPaused as pause:
            request = world.random.choice(pause.requests)
            answers = {request.id: world.answer(request)}
        except JournalError as error:
            assert error.message == "crashed"
            return None, world.done
        else:
            return (output, ctx.items, ctx.get(TOTAL), ctx.usage), world.done


async def crash_everywhere(tree):
    world = World(0)
    direct = AgentHarness(on_pause=answer_at_once(world))
    ctx = direct.create_context()
    output = await direct.run(world.build(tree), 7, ctx, run_id="run")
    expected = (output, ctx.items, ctx.get(TOTAL), ctx.usage)
    for writes in range(10_000):
        journal = CrashingJournal(writes)
        result, _ = await attempt(tree, journal, seed=writes)
        nodes = flattened((await journal.inspect("run")).steps) if writes else []
        recorded = {node.path for node in nodes if node.status in ("completed", "failed")}
        journal.writes_left = None
        resumed, done = await attempt(tree, journal, seed=-writes - 1)
        assert resumed == expected
        assert not recorded.intersection(done)
        if result is not None:
            assert result == expected
            assert writes >= 2
            return
    pytest.fail("the run never finished")


def answer_at_once(world):
    async def answer(request):
        return world.answer(request)

    return answer


def with_every_kind(test):
    for leaf in LEAVES:
        test = example((leaf,))(test)
    for wrapper in WRAPPERS:
        test = example((wrapper, ("all", ("code",), ("ask",))))(test)
    return test


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@settings(max_examples=20)
@with_every_kind
@given(trees)
def test_a_crash_at_any_write_resumes_to_the_uninterrupted_result(backend, tree):
    if backend == "trio":  # Before 4.14, anyio.run drops trio's options.
        trio.run(crash_everywhere, tree, clock=trio.testing.MockClock(autojump_threshold=0))
    else:
        anyio.run(crash_everywhere, tree, backend_options={"loop_factory": VirtualLoop})

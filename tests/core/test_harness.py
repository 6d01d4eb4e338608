import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anyio
import pytest

from noetic import (
    AgentHarness,
    Budget,
    ItemHooks,
    Message,
    State,
    call_model,
    custom_item,
    errors,
    events,
    for_each,
    in_parallel,
    loop,
    run_code,
    spawn,
    until,
)
from noetic.testing import ScriptedModel
from tests.support.steps import after, await_cancelled_future, increment, inline, run

virtual_clock = pytest.mark.virtual_clock
MINE = State("mine", int, default=-1)


def test_run_sync_works_twice_and_from_threads():
    harness = AgentHarness()
    assert [harness.run_sync(increment, n) for n in (1, 2)] == [2, 3]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: harness.run_sync(increment, n), range(8))) == [*range(1, 9)]


async def test_run_sync_works_while_a_loop_is_running():
    variable = contextvars.ContextVar("variable")
    variable.set("kept")
    harness = AgentHarness()
    assert harness.run_sync([after(0, None), run_code(lambda _: variable.get())], None) == "kept"
    with pytest.raises(errors.StepError):
        harness.run_sync(after(0, ValueError()), None)


@virtual_clock
async def test_concurrent_runs_share_nothing_even_on_one_context():
    async def work(n, ctx):
        ctx.set(MINE, n)
        ctx.emit(Message("user", str(n)))
        await anyio.sleep(n % 7)
        seen[n] = (ctx.get(MINE), [item.text for item in ctx.items])

    seen, harness = {}, AgentHarness()
    shared = harness.create_context()
    async with anyio.create_task_group() as group:
        for n in range(1, 50):
            if n % 7:
                group.start_soon(harness.run, run_code(work), n, shared)
    assert seen == {n: (n, [str(n)]) for n in range(1, 50) if n % 7}
    assert len(shared.items) == len(seen)


async def test_a_context_carries_its_conversation_into_the_next_run():
    harness = AgentHarness(model=ScriptedModel(lambda request: str(len(request.items))))
    ctx = harness.create_context()
    assert [await harness.run(call_model(), "hi", ctx) for _ in range(2)] == ["1", "3"]
    assert ctx.usage.calls == 2


async def test_a_raw_object_in_place_of_a_context_says_what_to_do():
    with pytest.raises(errors.ConfigError, match="create_context"):
        await AgentHarness().run(increment, 1, {"db": None})


@virtual_clock
async def test_cancelling_or_a_deadline_leaves_nothing_running():
    log = []
    steps = in_parallel([after(9, "a", log), spawn(after(9, "b", log))], mode="settle")
    with anyio.move_on_after(1):
        await run(steps)
    with pytest.raises(errors.StepTimeout):
        await run(steps, timeout=1)
    with pytest.raises(errors.BudgetExceeded, match="time"):
        await run(steps, budget=Budget(time=1))
    assert sorted(log) == [("cancelled", "a")] * 3 + [("cancelled", "b")] * 3
    assert anyio.current_time() == 3


@virtual_clock
async def test_an_abort_spreads_down_and_never_up():
    log = []
    quits = [inline(lambda _, ctx: ctx.abort("enough")), after(0, "after", log)]
    child = spawn(in_parallel([quits, after(9, "sibling")]))
    lost, kept = await run(in_parallel([child, after(1, "uncle")], mode="settle"))
    assert (str(lost.error), kept.value, log) == (
        "/in_parallel#0[0]/spawn#0: Aborted: enough",
        "uncle",
        [],
    )


async def test_a_context_can_be_aborted_from_another_thread():
    harness = AgentHarness()
    ctx = harness.create_context()
    thread = threading.Thread(target=ctx.abort, args=["stop"])
    with pytest.raises(errors.Aborted, match="stop"):
        await harness.run([inline(lambda _: thread.start()), after(60, None)], None, ctx)
    await anyio.to_thread.run_sync(thread.join)
    with pytest.raises(errors.Aborted, match="stop"):
        await harness.run(increment, 1, ctx)


async def test_a_stream_gives_typed_events_in_order_then_the_error():
    seen = []
    steps = [
        increment,
        inline(lambda n, ctx: ctx.emit(n)),
        after(0, 1, emit=False),
        after(0, OSError()),
    ]
    with pytest.raises(errors.StepError):
        async with AgentHarness().stream(steps, 1, run_id="r") as stream:
            async for event in stream:
                seen.append(event)
    assert [(type(event).__name__, event.path) for event in seen] == [
        ("RunStarted", ""),
        ("StepStarted", "/increment#0"),
        ("StepCompleted", "/increment#0"),
        ("StepStarted", "/lambda#0"),
        ("Progress", "/lambda#0"),
        ("StepCompleted", "/lambda#0"),
        ("StepStarted", "/wait#1"),
        ("StepFailed", "/wait#1"),
        ("RunEnded", ""),
    ]
    assert (seen[2].output, seen[-1].status, seen[0].run_id) == (2, "failed", "r")


@virtual_clock
async def test_leaving_a_stream_cancels_its_run():
    log, heard = [], []
    async with AgentHarness(listeners=[heard.append]).stream(after(9, "slow", log), None) as stream:
        await anyio.sleep(1)
    assert (log, stream.status) == ([("cancelled", "slow")], "failed")
    assert [type(event) for event in heard[-2:]] == [events.StepInterrupted, events.RunEnded]


@virtual_clock
async def test_a_slow_reader_holds_the_run_back_and_misses_nothing():
    done = []
    steps = loop(inline(done.append), until=until.max_steps(3000), max_iterations=None)
    async with AgentHarness().stream(steps, None) as stream:
        await anyio.sleep(60)
        assert len(done) < 600
        assert len([e async for e in stream if isinstance(e, events.StepCompleted)]) == 3001


@virtual_clock
async def test_failing_or_stuck_listeners_cannot_break_a_run(caplog):
    heard = []

    async def slow(event):
        heard.append(event)
        await anyio.sleep(1)

    async def broken(event):
        if isinstance(event, events.RunEnded):
            raise ValueError

    harness = AgentHarness(
        listeners=[slow, broken, lambda e: isinstance(e, events.RunEnded) and 1 / 0]
    )
    assert await harness.run([increment] * 6000, 0) == 6000
    assert anyio.current_time() == 5
    assert any(isinstance(event, events.EventsDropped) and event.count > 1900 for event in heard)
    assert len(caplog.records) == 2


@virtual_clock
async def test_detached_runs_belong_to_the_open_harness():
    log, harness = [], AgentHarness()
    with pytest.raises(errors.ConfigError, match="async with"):
        harness.detached_spawn(increment, 1)
    with pytest.raises(KeyError):
        async with harness:
            start = inline(lambda _, ctx: harness.detached_spawn(after(5, "done"), None, ctx))
            handle = await harness.run(start, None)
            with pytest.raises(errors.StepTimeout):
                await handle.result(timeout=1)
            assert (handle.status, await handle, handle.status) == ("running", "done", "completed")
            with pytest.raises(errors.StepError):
                await harness.detached_spawn(after(1, OSError()), None)
            ctx = harness.create_context()
            child = harness.detached_spawn(after(9, None), None, ctx)
            ctx.abort()
            with pytest.raises(errors.Aborted):
                await child
            harness.detached_spawn(after(9, "left", log), None)
            await anyio.sleep(1)
            raise KeyError
    assert log == [("cancelled", "left")]


@dataclass
class Receipt:
    total: int


async def test_emit_items_adds_outputs_and_custom_items_to_the_conversation():
    receipt = custom_item("shop:receipt", Receipt, event=str)
    hooks = ItemHooks(
        on_start=lambda value, ctx: receipt.update("adding"),
        on_done=lambda total, ctx: receipt(Receipt(total)),
    )
    steps = [
        after(0, {"a": 1}, emit_items=True),
        after(0, "quiet", emit_items=lambda output, ctx: None),
        after(0, 7, emit_items=hooks, emit=False),
        call_model(),
    ]
    heard, model = [], ScriptedModel(["ok"])
    harness = AgentHarness(listeners=[heard.append], model=model)
    ctx = harness.create_context()
    await harness.run(steps, None, ctx)
    text, custom = ctx.items[:2]
    (update,) = [event for event in heard if isinstance(event, events.ItemUpdated)]
    assert (text, receipt.read(custom)) == (Message("assistant", '{"a": 1}'), Receipt(7))
    assert (update.value, update.id) == ("adding", custom.id)
    assert custom not in model.requests[0].items
    with pytest.raises(errors.ConfigError, match="takes Receipt"):
        receipt({"total": 1})


async def test_idempotency_keys_differ_by_path_and_by_run():
    keys = for_each(inline(lambda _, ctx: ctx.idempotency_key))
    first, again, other = [await run(keys, [0, 0], run_id=name) for name in "aab"]
    assert first == again
    assert len({*first, *other}) == 4


def test_a_stray_cancellation_in_a_listener_or_a_detached_run_cancels_nothing_else():
    async def main():
        async with AgentHarness(listeners=[await_cancelled_future]) as harness:
            with pytest.raises(errors.Aborted, match="CancelledError"):
                await harness.detached_spawn(run_code(await_cancelled_future), None)
            return await harness.run(after(0, "fine"), None)

    assert anyio.run(main) == "fine"

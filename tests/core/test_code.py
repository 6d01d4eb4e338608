import functools
import pickle
import threading
from datetime import timedelta

import anyio
import pytest

from noetic import (
    AgentHarness,
    RetryPolicy,
    State,
    conditional,
    errors,
    in_parallel,
    loop,
    otherwise,
    run_code,
    spawn,
    until,
    when,
    with_context,
)
from tests.support.steps import after, increment, inline, run


async def test_every_kind_of_callable_runs():
    class Doubler:
        async def __call__(self, n):
            return n * 2

    async def add(a, b):
        return a + b

    steps = [
        run_code(str.strip),
        run_code(int),
        run_code(Doubler()),
        run_code(functools.partial(add, 1)),
        run_code(lambda n: add(n, 10)).map(str),
    ]
    assert await run(steps, " 3 ") == "17"


async def test_a_plain_function_does_not_stall_other_paths():
    released = threading.Event()

    async def release(_):
        released.set()

    assert await run(in_parallel([run_code(released.wait), run_code(release)]), 20) == [True, None]


async def test_a_pure_function_runs_inline():
    assert await run(inline(lambda _: threading.get_ident())) == threading.get_ident()


async def test_an_error_carries_its_path_and_cause():
    cause = KeyError("k")
    with pytest.raises(errors.StepError, match=r"/outer#0/boom#1: KeyError: 'k'") as caught:
        await run(spawn([after(0, 1, id="boom"), after(0, cause, id="boom")], id="outer"))
    assert caught.value.path == "/outer#0/boom#1"
    assert caught.value.__cause__ is cause
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


async def test_stop_iteration_in_a_thread_is_an_error_and_not_a_hang():
    with pytest.raises(errors.StepError, match="StopIteration"):
        await run(run_code(next), iter([]))


@pytest.mark.virtual_clock
@pytest.mark.parametrize(
    ("backoff", "times"),
    [("fixed", [0, 1, 2, 3, 4]), ("linear", [0, 1, 3, 6, 10]), ("exponential", [0, 1, 3, 7, 12])],
)
async def test_retries_wait_by_the_policy_and_keep_their_key(backoff, times):
    seen = []

    async def flaky(_, ctx):
        seen.append((anyio.current_time(), ctx.idempotency_key))
        raise OSError("down")

    policy = RetryPolicy(5, backoff=backoff, initial_delay=1, max_delay=timedelta(seconds=5))
    with pytest.raises(errors.StepError, match="after 5 attempts") as caught:
        await run(run_code(flaky, retry=policy))
    assert [time for time, _ in seen] == times
    assert anyio.current_time() == times[-1]
    assert len({key for _, key in seen}) == 1
    assert isinstance(caught.value.__cause__, OSError)


@pytest.mark.virtual_clock
async def test_only_the_named_errors_are_retried_and_each_attempt_has_the_timeout():
    log = []
    policy = RetryPolicy(3, initial_delay=0, on=TimeoutError)
    with pytest.raises(errors.StepError):
        await run(after(0, ValueError(), log, retry=policy))
    assert len(log) == 1
    with pytest.raises(errors.StepTimeout, match="/wait#0: Timed out after 2 s"):
        await run(after(60, "late", retry=policy, timeout=2))
    assert anyio.current_time() == 6


async def test_an_abandoned_thread_cannot_change_the_run():
    key = State("n", int, default=0)
    started, go_on, ended = threading.Event(), threading.Event(), threading.Event()
    refused = []

    def slow(_, ctx):
        ctx.set(key, 1)
        started.set()
        go_on.wait(20)
        try:
            ctx.set(key, 2)
        except errors.Aborted as error:
            refused.append(error)
        ended.set()

    harness = AgentHarness()
    ctx = harness.create_context()
    async with anyio.create_task_group() as group:
        group.start_soon(harness.run, run_code(slow), None, ctx)
        await anyio.to_thread.run_sync(started.wait)
        group.cancel_scope.cancel()
    go_on.set()
    await anyio.to_thread.run_sync(ended.wait)
    assert (ctx.get(key), len(refused)) == (1, 1)


async def test_paths_count_occurrences_and_escape_ids():
    paths = []
    note = inline(lambda _, ctx: paths.append(ctx.path), id="draft")
    odd = inline(lambda _, ctx: paths.append(ctx.path), id="a/b#0")
    await run([loop(note, until=until.max_steps(2), id="review"), in_parallel([note, [note, odd]])])
    assert sorted(paths) == [
        "/in_parallel#0[0]/draft#0",
        "/in_parallel#0[1]/a%2Fb%230#0",
        "/in_parallel#0[1]/draft#0",
        "/review#0/draft#0",
        "/review#0/draft#1",
    ]


async def test_a_runaway_recursion_stops_at_the_stated_depth():
    @run_code(pure=True)
    async def again(n, ctx):
        return await ctx.run(again, n)

    routed = conditional(lambda _: routed)
    for step in (again, routed):
        with pytest.raises(errors.LimitExceeded, match="more than 64 deep"):
            await run(step, 0)


async def test_a_conditional_runs_its_first_match_or_passes_the_input_through():
    negate = run_code(lambda n: -n)
    is_big = run_code(lambda n: n > 9)
    clauses = [when(is_big, [increment, increment]), when(lambda n, ctx: n > 0, increment)]
    assert [await run(conditional(*clauses), n) for n in (10, 1, -1)] == [12, 2, -1]
    assert [await run(conditional(otherwise(negate), *clauses), n) for n in (1, -1)] == [2, 1]
    route = conditional(lambda n: [increment, negate] if n else None)
    assert [await run(route, n) for n in (1, 0)] == [-2, 0]


async def test_with_context_supplies_the_context_for_its_child_alone():
    read = inline(lambda seen, ctx: [*seen, ctx.context, ctx.params["p"]])
    harness = AgentHarness(params={"p": 0})
    steps = [with_context(read, context=None), read]
    assert await harness.run(steps, [], harness.create_context("outer")) == [None, 0, "outer", 0]

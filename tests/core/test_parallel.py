import itertools
import operator
import sys

import anyio
import pytest
import trio

from noetic import (
    AgentHarness,
    Fulfilled,
    Message,
    Rejected,
    State,
    call_model,
    errors,
    for_each,
    in_parallel,
    run_code,
    spawn,
)
from noetic.testing import ScriptedModel
from tests.support.steps import after, await_cancelled_future, increment, inline, run

pytestmark = pytest.mark.virtual_clock
TOTAL = State("total", int, default=0, merge=operator.add)
NAMES = State("names", list[str], default=[])


def setting(key, value):
    return inline(lambda _, ctx: ctx.set(key, value))


def getting(key):
    return inline(lambda _, ctx: ctx.get(key))


async def test_all_gives_a_list_a_tuple_or_what_merge_makes():
    slow, quick = after(3, 1), after(1, 2)
    assert await run(in_parallel([slow, quick])) == [1, 2]
    assert anyio.current_time() == 3
    assert await run(in_parallel((slow, quick))) == (1, 2)
    assert await run(in_parallel([slow, quick], merge=sum)) == 3
    assert await run(in_parallel(lambda n, ctx: [increment] * n), 2) == [3, 3]
    assert await run(in_parallel(lambda n: [], merge=lambda results, ctx: len(results))) == 0


async def test_the_first_failure_cancels_the_running_and_skips_the_queued():
    log, cause = [], ValueError("no")
    paths = [after(9, "slow", log), after(1, cause), after(0, "queued", log)]
    with pytest.raises(errors.StepError) as caught:
        await run(in_parallel(paths, concurrency=2))
    assert (caught.value.path, caught.value.__cause__) == ("/in_parallel#0[1]/wait#0", cause)
    assert log == [("cancelled", "slow")]


async def test_two_failures_at_once_are_still_one_error():
    with pytest.raises(errors.StepError):
        await run(in_parallel([after(1, ValueError()), after(1, KeyError())]))


async def test_a_race_gives_the_first_success_and_a_failure_starts_the_next():
    log = []
    paths = [
        after(9, "slow", log),
        after(1, ValueError()),
        after(1, "third"),
        after(0, "last", log),
    ]
    assert await run(in_parallel(paths, mode="race", concurrency=2)) == "third"
    assert (anyio.current_time(), log) == (2, [("cancelled", "slow")])


async def test_a_lost_race_lists_every_error():
    with pytest.raises(errors.RaceLost, match=r"(?s)ValueError.*KeyError") as caught:
        await run(in_parallel([after(2, ValueError()), after(1, KeyError())], mode="race"))
    assert [type(error.__cause__) for error in caught.value.errors] == [ValueError, KeyError]


async def test_settle_keeps_failures_in_place():
    first, second = await run(in_parallel([after(2, ValueError()), after(1, None)], mode="settle"))
    assert isinstance(first, Rejected)
    assert isinstance(first.error.__cause__, ValueError)
    assert second == Fulfilled(None)


async def test_for_each_reads_an_input_only_when_a_slot_is_free():
    read_at = []

    def inputs():
        for n in range(5):
            read_at.append(anyio.current_time())
            yield n

    async def wait(n):
        await anyio.sleep(1)
        return n

    assert await run(for_each(run_code(wait), concurrency=2), inputs()) == [0, 1, 2, 3, 4]
    assert read_at == [0, 0, 1, 1, 2]
    assert await run(for_each(increment), []) == []
    assert await run(for_each(increment, mode="race", concurrency=1), itertools.count(7)) == 8


@pytest.mark.parametrize("inputs", ["text", {1}, 3, (1 / n for n in [1, 0])])
async def test_for_each_names_itself_when_its_inputs_are_bad(inputs):
    inputs = (1 / n for n in [1, 0]) if hasattr(inputs, "send") else inputs
    with pytest.raises(errors.StepError, match="/for_each#0: "):
        await run(for_each(after(1, None)), inputs)


async def test_state_is_copied_to_each_path_and_merged_at_the_join():
    def mutate(_, ctx):
        ctx.get(NAMES).append("leak")

    paths = [setting(TOTAL, 2), [after(1, None), getting(TOTAL)], setting(TOTAL, 3), inline(mutate)]
    harness = AgentHarness()
    ctx = harness.create_context()
    assert (await harness.run(in_parallel(paths), None, ctx))[1] == 0
    assert (ctx.get(TOTAL), ctx.get(NAMES), NAMES.default) == (5, [], [])


async def test_a_conflict_names_the_key_and_both_paths():
    paths = [setting(NAMES, ["a"]), increment, setting(NAMES, ["b"])]
    with pytest.raises(errors.StateConflict, match=r"\[0\] and .*\[2\].*'names'"):
        await run(in_parallel(paths), 0)


async def test_only_successful_paths_and_a_race_s_winner_keep_their_state():
    loser = [setting(TOTAL, 1), after(1, ValueError())]
    winner = [setting(TOTAL, 10), after(2, None)]
    for mode in ("race", "settle"):
        assert await run([in_parallel([loser, winner], mode=mode), getting(TOTAL)]) == 10


async def test_state_of_the_wrong_type_is_refused():
    with pytest.raises(errors.ConfigError, match=r"/lambda#0: .*'total' holds int"):
        await run(setting(TOTAL, "1"))


async def test_paths_see_the_conversation_but_add_only_their_spend():
    model = ScriptedModel(lambda request: str(len(request.items)))
    harness = AgentHarness(model=model)
    ctx = harness.create_context(items=[Message("user", "earlier")])
    race = in_parallel(
        [[call_model(), after(9, "lost")], [call_model(), after(1, "won")]], mode="race"
    )
    assert await harness.run(in_parallel([call_model(), spawn(call_model()), race]), "hi", ctx) == [
        "2",
        "1",
        "won",
    ]
    assert (len(ctx.items), ctx.usage.calls) == (1, 4)


async def test_a_spawn_copies_state_keeps_its_own_and_times_out():
    child = [getting(TOTAL), inline(lambda n, ctx: ctx.set(TOTAL, n + 1) or n)]
    steps = [setting(TOTAL, 4), spawn(child), inline(lambda n, ctx: (n, ctx.get(TOTAL)))]
    assert await run(steps) == (4, 4)
    log = []
    with pytest.raises(errors.StepTimeout, match="/spawn#0: "):
        await run(spawn(after(9, "slow", log), timeout=2))
    assert (anyio.current_time(), log) == (2, [("cancelled", "slow")])


@pytest.mark.parametrize("mode", ["all", "settle", "race"])
def test_a_stray_cancellation_in_a_path_is_an_error_and_not_a_result(mode):
    paths = [after(60, 1), run_code(await_cancelled_future)]
    with pytest.raises(errors.StepError, match=r"\[1\]: .*CancelledError"):
        AgentHarness().run_sync(in_parallel(paths, mode=mode), None)


def test_an_exit_in_a_path_is_not_wrapped_in_a_group():
    with pytest.raises(SystemExit):
        trio.run(run, in_parallel([inline(sys.exit), after(60, 1)]), 3)

import anyio
import pytest
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from noetic import AgentHarness, errors, for_each, in_parallel, run_code
from tests.support.steps import after, inline
from tests.support.virtual_loop import VirtualLoop

pytestmark = pytest.mark.parametrize("backend", ["asyncio", "trio"])
delays = st.lists(st.integers(0, 5), min_size=1, max_size=8)
bounds = st.none() | st.integers(1, 4)


def run_on(backend, steps, value=None):
    async def main():
        before = len(anyio.get_running_tasks())
        try:
            return await AgentHarness().run(steps, value)
        finally:
            assert len(anyio.get_running_tasks()) == before

    if backend == "trio":  # Before 4.14, anyio.run drops trio's options.
        return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    return anyio.run(main, backend_options={"loop_factory": VirtualLoop})


@given(names=st.lists(st.sampled_from("abc"), min_size=2, max_size=9), data=st.data())
def test_sequences_associate_in_output_and_in_paths(backend, names, data):
    steps = [inline(lambda seen, ctx: [*seen, ctx.path], id=name) for name in names]

    def grouped(part):
        if len(part) == 1:
            return part[0]
        cut = data.draw(st.integers(1, len(part) - 1))
        return grouped(part[:cut]) >> grouped(part[cut:])

    expected = [f"/{name}#{names[:at].count(name)}" for at, name in enumerate(names)]
    assert run_on(backend, grouped(steps), []) == run_on(backend, steps, []) == expected


@given(delays=delays, concurrency=bounds)
def test_all_keeps_order_and_its_bound(backend, delays, concurrency):
    running = [0]

    async def wait(job):
        running.append(running[-1] + 1)
        await anyio.sleep(job[1])
        running.append(running[-1] - 1)
        return job[0]

    paths = [after(delay, index) for index, delay in enumerate(delays)]
    order = list(range(len(delays)))
    assert run_on(backend, in_parallel(paths, concurrency=concurrency)) == order
    each = for_each(run_code(wait), concurrency=concurrency)
    assert run_on(backend, each, list(enumerate(delays))) == order
    assert max(running) <= (concurrency or len(delays))


@given(entries=st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=8))
def test_a_race_gives_an_earliest_success_and_leaves_nothing_running(backend, entries):
    log = []
    race = in_parallel(
        [after(delay, delay if wins else ValueError(), log) for delay, wins in entries], mode="race"
    )
    if successes := [delay for delay, wins in entries if wins]:
        assert run_on(backend, race) == min(successes)
    else:
        with pytest.raises(errors.RaceLost):
            run_on(backend, race)
    assert len(log) == len(entries)

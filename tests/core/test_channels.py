import anyio
import pytest

from noetic import AgentHarness, channel, errors, in_parallel, run_code, spawn
from tests.support.steps import after, inline, run

pytestmark = pytest.mark.virtual_clock


def sending(on, *values):
    async def send(_, ctx):
        for value in values:
            await ctx.send(on, value)
        return anyio.current_time()

    return run_code(send)


def receiving(on, count=1):
    async def receive(_, ctx):
        return [await ctx.recv(on) for _ in range(count)]

    return run_code(receive)


async def test_a_queue_is_first_in_first_out_and_makes_senders_wait():
    queue = channel("q", int | None, capacity=1)
    paths = [spawn(sending(queue, 1, None, 3)), [after(5, None), receiving(queue, 3)]]
    assert await run(in_parallel(paths)) == [5, [1, None, 3]]


async def test_the_first_waiter_wins_and_a_cancelled_one_takes_nothing():
    queue = channel("q", int)
    gives_up = in_parallel([receiving(queue), after(3, "gave up")], mode="race")
    later = [[after(delay, None), receiving(queue)] for delay in (2, 1)]
    paths = [gives_up, *later, [after(4, None), sending(queue, 1, 2)]]
    assert await run(in_parallel(paths)) == ["gave up", [2], [1], 4]


async def test_a_value_is_not_consumed_and_a_topic_reaches_only_those_waiting():
    value, topic = channel("v", int, mode="value"), channel("t", int, mode="topic")
    paths = [receiving(value, 2), receiving(value), [after(1, None), sending(value, 7)]]
    assert await run(in_parallel(paths)) == [[7, 7], [7], 1]
    paths = [receiving(topic), receiving(topic), [after(1, None), sending(topic, 2)]]
    assert (await run([sending(topic, 1), in_parallel(paths)]))[:2] == [[2], [2]]
    assert await run([sending(topic, 1), inline(lambda _, ctx: ctx.try_recv(topic))]) is None


async def test_waits_time_out_and_wrong_types_are_refused():
    queue = channel("q", int, capacity=1)
    with pytest.raises(errors.ChannelTimeout, match=r"/receive#0: .*'q' for 30 s"):
        await run(receiving(queue))
    with pytest.raises(errors.ChannelTimeout, match="stayed full"):
        await run(sending(queue, 1, 2))
    with pytest.raises(errors.ConfigError, match="carries int"):
        await run(sending(queue, "1"))


@pytest.mark.parametrize(("external", "seen"), [(False, None), (True, 1)])
async def test_runs_share_only_external_channels(external, seen):
    queue, harness = channel("q", int, external=external), AgentHarness()
    await harness.run(sending(queue, 1), None)
    assert await harness.run(inline(lambda _, ctx: ctx.try_recv(queue)), None) == seen


async def test_a_handle_sends_reads_and_closes_with_its_run():
    inbox = channel("in", int, external=True, capacity=1)
    news = channel("out", int, mode="topic", external=True)
    async with AgentHarness() as harness:
        steps = [after(1, None), receiving(inbox, 2), sending(news, 8, 9)]
        detached = harness.detached_spawn(steps, None)
        sender = harness.channel_handle(inbox, detached.run_id)
        with harness.channel_handle(news, detached.run_id) as reader:
            sender.send_nowait(1)
            with pytest.raises(errors.ChannelFull):
                sender.send_nowait(2)
            await sender.send(2)
            assert [value async for value in reader] == [8, 9]
        assert sender.closed
        with pytest.raises(errors.ChannelClosed):
            await sender.send(3)

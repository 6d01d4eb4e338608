import operator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum

import pytest
from pydantic import BaseModel

from noetic import (
    Fulfilled,
    Message,
    Rejected,
    State,
    call_model,
    channel,
    errors,
    events,
    for_each,
    in_parallel,
    loop,
    run_code,
    until,
)
from noetic.testing import ScriptedModel


class Colour(Enum):
    RED = 1


class Line(BaseModel):
    price: Decimal
    colour: Colour


@dataclass(frozen=True)
class Order:
    day: date
    lines: tuple[Line, ...]
    tags: frozenset[str]
    seal: bytes


ORDER = Order(
    date(2020, 2, 29), (Line(price=Decimal("1.10"), colour=Colour.RED),), frozenset("ab"), b"\xff"
)


async def test_values_keep_their_types(backend):
    @run_code
    async def same(order: Order) -> Order:
        assert order == ORDER
        return order

    untyped = run_code(lambda order: order == ORDER and order.lines[0].colour.name)
    assert await backend.run([same, in_parallel((same, untyped))], ORDER) == (ORDER, "RED")


async def test_state_is_read_written_and_merged(backend):
    seen = State("seen", list[int], default=[], merge=operator.add)
    latest = State("latest", Order | None, default=None)

    @run_code
    def note(n: int, ctx) -> int:
        assert ctx.get(latest) == ORDER
        ctx.set(seen, [n])
        return n

    @run_code(pure=True)
    def begin(numbers: list[int], ctx) -> list[int]:
        ctx.set(latest, ORDER)
        return numbers

    @run_code
    async def total(numbers: list[int], ctx) -> list[int]:
        return ctx.get(seen)

    assert await backend.run([begin, for_each(note), total], [3, 1, 2]) == [3, 1, 2]
    assert (backend.ctx.get(seen), backend.ctx.get(latest)) == ([3, 1, 2], ORDER)


async def test_two_paths_may_not_write_a_key_with_no_merge(backend):
    owner = State("owner", int, default=0)
    claim = run_code(lambda n, ctx: ctx.set(owner, n), id="claim")
    with pytest.raises(errors.StateConflict, match="owner"):
        await backend.run(for_each(claim), [1, 2])


async def test_code_reads_and_adds_to_the_conversation(backend):
    @run_code
    async def remark(text: str, ctx) -> str:
        ctx.emit("halfway")
        said = [item.text for item in ctx.items]
        ctx.emit(Message("developer", f"{said} {ctx.usage.calls} {ctx.thread_id}"))
        return "more"

    talk = call_model(model=ScriptedModel(["one", "two"]))
    await backend.run([talk, remark, talk], "hi", start={"thread_id": "t"})
    texts = ["hi", "one", "['hi', 'one'] 1 t", "more", "two"]
    assert [item.text for item in backend.ctx.items] == texts
    told = {
        kind: [e for e in backend.heard if type(e) is kind] for kind in map(type, backend.heard)
    }
    assert [event.item.text for event in told[events.ItemAppended]] == texts
    assert [event.value for event in told[events.Progress]] == ["halfway"]
    assert [event.path for event in told[events.StepCompleted]] == [
        "/call_model#0",
        "/remark#0",
        "/call_model#1",
    ]
    assert [event.status for event in told[events.RunEnded]] == ["completed"]


@pytest.mark.parametrize("pure", ["writer", "reader", "neither"])
async def test_paths_talk_through_a_bounded_queue(backend, pure):
    orders = channel("orders", Order | None, capacity=1)

    @run_code(pure=pure == "writer")
    async def write(count: int, ctx) -> None:
        for order in [ORDER] * count + [None]:
            await ctx.send(orders, order)

    @run_code(pure=pure == "reader")
    async def read(count: int, ctx) -> list[Order]:
        found = []
        while (order := await ctx.recv(orders)) is not None:
            found.append(order)
        assert await ctx.try_recv(orders) is None
        return found

    assert await backend.run(in_parallel((write, read)), 2) == (None, [ORDER, ORDER])


async def test_a_value_channel_keeps_the_latest_and_a_silent_one_times_out(backend):
    level, silent = channel("level", int, mode="value"), channel("silent", int)

    @run_code
    async def set_level(n: int, ctx) -> None:
        await ctx.send(level, n)
        await ctx.send(level, n + 1)

    @run_code
    async def read_level(value: None, ctx) -> list[int]:
        with pytest.raises(errors.ChannelTimeout):
            await ctx.recv(silent, timeout=0.01)
        return [await ctx.recv(level), await ctx.recv(level)]

    assert await backend.run([set_level, read_level], 1) == [2, 2]


class Declined(Exception):
    pass


async def test_settled_failures_reach_the_next_step(backend):
    @run_code
    async def charge(n: int) -> int:
        if n % 2:
            raise Declined(n)
        return n

    @run_code
    async def report(results: list[Fulfilled[int] | Rejected]) -> list[str]:
        return [
            f"{r.error.path} {r.error.__cause__!r}" if isinstance(r, Rejected) else str(r.value)
            for r in results
        ]

    steps = [for_each(charge, mode="settle"), report]
    assert await backend.run(steps, [1, 2]) == ["/for_each#0[0]/charge#0 Declined(1)", "2"]


async def test_a_failure_that_a_loop_absorbs_keeps_what_it_changed(backend):
    tries = State("tries", int, default=0)

    @run_code
    async def attempt(value: object, ctx) -> int:
        ctx.set(tries, ctx.get(tries) + 1)
        if ctx.get(tries) < 3:
            raise Declined
        return ctx.get(tries)

    def on_error(error):
        return "retry" if isinstance(error.__cause__, Declined) else "abort"

    step = loop(attempt, until=until.max_steps(1), on_error=on_error)
    assert await backend.run(step, None) == 3

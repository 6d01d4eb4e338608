"""Steps that log where they ran, and a worker process for them: `python -m ... QUEUE FOLDER`."""

import asyncio
import os
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from noetic import State, channel, for_each, in_parallel, run_code
from noetic.temporal import TemporalWorker
from tests.support.temporal import connect

TOTAL = State("total", int, default=0, merge=lambda left, right: left + right)
MAIL = channel("mail", int)


@dataclass(frozen=True)
class Product:
    value: int


def log(ctx, name):
    with (ctx.context / "log").open("a") as file:
        file.write(f"{name} {os.getpid()} {ctx.idempotency_key}\n")


def entries(folder, name=None):
    lines = (folder / "log").read_text().splitlines() if (folder / "log").exists() else []
    return [line.split() for line in lines if name in (None, line.split()[0])]


async def stall_once(ctx, name):
    """The first try waits to be killed."""
    log(ctx, name)
    if len(entries(ctx.context, name)) == 1:
        await asyncio.Event().wait()


def times(factor):
    """Its closures differ only in what they capture, and workers must not confuse them."""

    async def multiply(n: int, ctx) -> Product:
        log(ctx, f"{n}x{factor}")
        ctx.set(TOTAL, n * factor)
        return Product(n * factor)

    return run_code(multiply)


@run_code
async def prepare(n: int, ctx) -> int:
    log(ctx, "prepare")
    return n + 1


@run_code(at_most_once=True)
async def charge(n: int, ctx) -> int:
    await stall_once(ctx, "charge")
    return n


@run_code
async def gather(products: list[tuple[Product, Product]], ctx) -> list[int]:
    await ctx.send(MAIL, await ctx.run(prepare, len(products)))
    first = await ctx.recv(MAIL)
    await stall_once(ctx, "gather")
    assert await ctx.try_recv(MAIL) is None
    return [first, ctx.get(TOTAL), *(a.value + b.value for a, b in products)]


@run_code
async def checkout(n: int, ctx) -> int:
    return await ctx.run(charge, n) + 1


SUMS = [for_each(in_parallel((times(10), times(100)))), gather]


async def serve(queue, folder):
    worker = TemporalWorker(
        await connect(),
        [SUMS, charge, checkout],
        task_queue=queue,
        context=Path(folder),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )
    async with worker:
        print("serving", flush=True)
        await asyncio.to_thread(sys.stdin.read)  # Until the test that started it ends.


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))

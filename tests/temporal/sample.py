"""The steps of the stored history. `python -m tests.temporal.sample` records it, if it is missing.

It needs NOETIC_TEST_TEMPORAL. Once a format is released its sample stays: add one beside it.
"""

import json
import os
from pathlib import Path

import anyio
from temporalio.client import Client

from noetic import (
    Budget,
    RunPaused,
    ask,
    call_model,
    channel,
    for_each,
    in_parallel,
    loop,
    run_code,
    spawn,
    until,
)
from noetic.temporal import TemporalLimits
from noetic.testing import ScriptedModel
from tests.support.temporal import histories, serving

FILE = Path(__file__).with_name("history-v1.json")
MAIL = channel("mail", int)
TALK = call_model(model=ScriptedModel(lambda request: "ok"))


@run_code
async def add_one(n: int) -> int:
    return n + 1


@run_code
async def hang(value: object) -> int:
    await anyio.sleep_forever()


@run_code
async def nested(n: int, ctx) -> int:
    await ctx.run(TALK, "hi")
    await ctx.send(MAIL, n)
    return n


RACE = in_parallel(
    [in_parallel([hang, hang], merge=sum), spawn(hang, timeout=60), add_one], mode="race"
)
# The loop fills the first history, so the stored one starts from carried records and a summary.
STORY = [
    loop(add_one, until=until.max_steps(30), history_size=2),
    run_code(lambda n: list(range(300)), id="many", pure=True),
    for_each(run_code(abs, pure=True)),
    run_code(sum, pure=True),
    RACE,
    nested,
    run_code(lambda n, ctx: ctx.recv(MAIL), id="take", pure=True),
    ask(lambda n: f"Is it {n}?"),
]


async def record():
    client = await Client.connect(os.environ["NOETIC_TEST_TEMPORAL"], identity="sample")
    limits = TemporalLimits(history_events=160, stored_bytes=100_000)
    async with serving(client, STORY, limits=limits, queue="sample", build_id="sample") as runner:
        run = await runner.start(STORY, 0, budget=Budget(calls=1))
        try:
            await run
        except RunPaused as pause:
            await runner.resume(STORY, run.run_id, answers={pause.requests[0].id: "yes"})
    _, second = await histories(client, run.run_id)
    with FILE.open("x") as file:
        print(json.dumps(second.to_json_dict(), separators=(",", ":")), file=file)


if __name__ == "__main__":
    anyio.run(record)

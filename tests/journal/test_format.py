"""A journal that format 1 wrote must open for good. Never write format-1.db again."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from noetic import (
    AgentHarness,
    Context,
    State,
    ToolCall,
    boolean,
    call_model,
    channel,
    decide,
    in_parallel,
    run_code,
    schedule,
    tool,
)
from noetic.errors import StepError
from noetic.journal import SQLiteJournal
from noetic.testing import ScriptedDecider, ScriptedModel
from tests.journal.support import noting

SAMPLE = Path(__file__).with_name("format-1.db")
WEIGHT = State("weight", int, default=0)
WEIGHTS = channel("weights", int)
GREETING = "Hello. " * 20


@dataclass
class Parcel:
    grams: int
    labels: set[str]


@tool(needs_approval=True)
async def ship(grams: int) -> str:
    """Send the parcel."""
    return "shipped"


def pipeline(replies, decisions, calls):
    async def weigh(text: str, ctx: Context) -> Parcel:
        calls.append("weigh")
        ctx.set(WEIGHT, 250)
        return Parcel(250, {"fragile", "small"})

    async def track(parcel: Parcel) -> str:
        calls.append("track")
        raise LookupError("no tracking")

    def summarise(results):
        return f"{results[0].value['heavy'].probability} {results[1].error.__cause__!r}"

    heavy = decide({"heavy": boolean("It is heavy.")}, model=ScriptedDecider(decisions))
    return [
        run_code(weigh, at_most_once=True),
        in_parallel([heavy, run_code(track)], mode="settle"),
        run_code(summarise, pure=True),
        call_model(model=ScriptedModel(replies, cost=0.5), tools=[ship]),
    ]


def rounds(heard, last):
    """Each round sends a message, and reads the one that the round before it left."""

    async def count(_: None, ctx: Context) -> None:
        if ctx.get(WEIGHT) == last:
            raise LookupError("the last round")
        ctx.set(WEIGHT, ctx.get(WEIGHT) + 1)
        heard.append(await ctx.try_recv(WEIGHTS))
        await ctx.send(WEIGHTS, ctx.get(WEIGHT))

    once = noting(heard, "once", replay_key=lambda text, ctx: "hi!")
    return schedule(
        [once, run_code(lambda _: None), run_code(count)], interval=0.001, on_error="fail"
    )


async def test_the_stored_sample_opens_and_carries_on(path):
    """The paused run carries on the conversation of the finished one."""
    journal, calls = SQLiteJournal(shutil.copy(SAMPLE, path)), []
    harness = AgentHarness(journal=journal)
    assert {run.id: run.status for run in await journal.runs()} == {
        "greeting": "completed",
        "parcel": "paused",
        "rounds": "failed",
        "killed": "interrupted",
    }
    assert (
        await harness.run(call_model(model=ScriptedModel([])), "Hi", run_id="greeting") == GREETING
    )
    (request,) = (await journal.inspect("parcel")).requests
    ctx, steps = harness.create_context(), pipeline(["Sent."], [], calls)
    assert await harness.resume(steps, "parcel", ctx, answers={request.id: True}) == "Sent."
    assert (calls, ctx.get(WEIGHT), ctx.usage.calls, ctx.usage.cost) == ([], 250, 3, 1.0)
    assert [item.text for item in ctx.items if not isinstance(item, ToolCall)] == [
        "Hi",
        GREETING,
        "0.25 LookupError('no tracking')",
        "shipped",
        "Sent.",
    ]


async def test_the_killed_run_in_the_stored_sample_carries_on(path):
    harness, calls = AgentHarness(journal=SQLiteJournal(shutil.copy(SAMPLE, path))), []
    steps = [noting(calls, "a"), noting(calls, "b")]
    assert (await harness.resume(steps, "killed"), calls) == (f"{GREETING} a b", ["b"])


async def test_the_schedule_in_the_stored_sample_carries_on(path):
    harness, heard = AgentHarness(journal=SQLiteJournal(shutil.copy(SAMPLE, path))), []
    with pytest.raises(StepError, match="the last round"):
        await harness.resume(rounds(heard, 5), "rounds")
    assert heard == [3, 4]

"""A run with every layer, interrupted anywhere, sends what an uninterrupted one does."""

import itertools
from dataclasses import dataclass

import anyio
import pytest

from noetic import (
    AgentHarness,
    Guidance,
    ToolCall,
    ask,
    boolean,
    call_model,
    decide,
    in_parallel,
    run_code,
    spawn,
)
from noetic.errors import ModelError, RunPaused
from noetic.journal import MemoryJournal
from noetic.layers import (
    DecisionHistory,
    Facts,
    History,
    Instructions,
    Layer,
    MemoryStore,
    Observations,
    Projection,
    Rule,
    Scratchpad,
    Steering,
)
from noetic.testing import ScriptedDecider, ScriptedModel


@dataclass
class Trip:
    city: str = ""


def answer(request):
    if request.output:
        return '["a note"]'
    if "ALLOW" in request.instructions:
        return "ALLOW"
    if request.tools and not any(item.type == "tool_call" for item in request.items):
        return [
            ToolCall.of("update_scratchpad", city="Oslo"),
            ToolCall.of("remember", fact="words"),
        ]
    return "words " * (200 if request.items[-1].text == "Longer." else 2)


async def longer(proposal):
    return len(proposal.text) > 20 or Guidance("Longer.")


async def rules(ctx):
    return "Be kind."


async def extract(texts):
    return texts


class World:
    """Breaks in, at the model call with the given number."""

    def __init__(self, stop_at=None, how=None):
        self.answered, self.store, self.journal = [], MemoryStore(), MemoryJournal()
        self.stop_at, self.how, self.calls = stop_at, how, itertools.count()

    async def reply(self, request):
        if next(self.calls) == self.stop_at:
            if self.how == "fail":
                raise ModelError("down")
            self.scope.cancel()
            await anyio.sleep_forever()
        self.answered.append(repr(request))
        return answer(request)

    async def run(self):
        pad, facts = Scratchpad(Trip), Facts(show_time=False, search=self.search)
        steering = Steering([Rule("Be safe.", on="tool_call"), Rule(longer, on="reply")])
        harness = AgentHarness(
            model=ScriptedModel(self.reply),
            decision_model=ScriptedDecider(lambda _: {"ok": True}),
            store=self.store,
            journal=self.journal,
            projection=Projection(1000, response_reserve=0, overflow="summarize"),
            layers=[
                Instructions(rules),
                pad,
                History(),
                Observations(buffer_threshold=300),
                facts,
                DecisionHistory(),
                steering,
            ],
        )
        agent = call_model(tools=[*pad.tools, *facts.tools])
        steps = [
            decide({"ok": boolean("Fine?")}).map(lambda _: "go"),
            agent,
            in_parallel([spawn(call_model())]),
            agent,
            agent,
        ]
        ctx = harness.create_context(thread_id="t", resource_id="u")
        with anyio.CancelScope() as self.scope:
            await harness.run(steps, "go", ctx, run_id="r")
            return pad.snapshot(ctx), [note.text for note in facts.read(ctx).notes]

    async def search(self, query):
        return [{"text": fact.text, "at": 0} for fact in query.facts]


@pytest.mark.virtual_clock
async def test_cancelled_at_any_model_call():
    whole = World()
    assert await whole.run() == (Trip("Oslo"), ["words"])
    for kind in ("Summarise", "Distil", "ALLOW", "<decisions>", "<observations>", "<facts>"):
        assert any(kind in request for request in whole.answered), kind
    for stop_at in range(len(whole.answered)):
        world = World(stop_at, "cancel")
        assert await world.run() is None
        assert await world.run() == (Trip("Oslo"), ["words"])
        assert set(world.answered) == set(whole.answered)
        # Only a call that was going beside the one interrupted can be made twice.
        assert len(world.answered) - len(whole.answered) <= 1


async def test_failed_and_tried_again():
    whole, world = World(), World(3, "fail")
    await whole.run()
    with pytest.raises(ModelError):
        await world.run()
    assert await world.run() == (Trip("Oslo"), ["words"])
    assert sorted(world.answered) == sorted(whole.answered)


@pytest.mark.virtual_clock
async def test_the_clock_the_store_and_a_timeout_are_as_they_were():
    class SlowOnce(Layer):
        delay = 100

        async def recall(self, query, budget, ctx):
            delay, self.delay = self.delay, 0
            await anyio.sleep(delay)
            return "in time"

    model, facts = (
        ScriptedModel(["one", "other", "two"]),
        Facts(extract=extract, buffer_threshold=0),
    )
    harness = AgentHarness(model=model, journal=MemoryJournal(), layers=[facts, SlowOnce()])
    steps = [call_model(), ask("Go on?"), call_model()]
    with pytest.raises(RunPaused) as paused:
        await harness.run(steps, "bees", harness.create_context(resource_id="u"), run_id="r")
    await anyio.sleep(86_400)
    await harness.run(call_model(), "more bees", harness.create_context(resource_id="u"))
    answers = {paused.value.requests[0].id: "yes"}
    assert await harness.resume(steps, "r", answers=answers) == "two"
    await harness.run(
        run_code(str, pure=True), None, ctx := harness.create_context(resource_id="u")
    )
    assert {"user: bees", "user: more bees", "user: yes"} <= {n.text for n in facts.read(ctx).notes}

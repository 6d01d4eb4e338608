from dataclasses import dataclass
from typing import Literal

from noetic import (
    AgentHarness,
    Budget,
    Context,
    Questions,
    ToolCall,
    call_model,
    choice,
    decide,
    events,
    for_each,
    in_parallel,
    loop,
    route_switch,
    run_code,
    spawn,
    tool,
    until,
)
from noetic.testing import ScriptedDecider, ScriptedModel


@dataclass
class Desk:
    queue: list[str]


class Triage(Questions):
    topic = choice(Literal["billing", "bug"], "What is the message about?")


@run_code
def trim(text: str) -> str:
    return text.strip()


@run_code
async def hand_over(text: str, ctx: Context[Desk]) -> str:
    ctx.context.queue.append(f"{ctx.answers(Triage).topic.value}? {text}")
    return "handed over"


@tool
def refund(order: int) -> str:
    """Refund an order."""
    return f"refunded {order}"


async def test_messages_are_routed_to_a_model_with_tools_or_to_a_person():
    decider = ScriptedDecider(
        lambda request: {
            "topic": "billing" if "charged" in request.input else {"bug": 0.6, "billing": 0.4}
        }
    )
    model = ScriptedModel([ToolCall.of("refund", order=7), "Done."])
    route = route_switch(decide(Triage, model=decider), on=Triage.topic, min_confidence=0.7).cases(
        {"billing": call_model(tools=[refund]), "bug": trim}, uncertain=hand_over
    )
    harness = AgentHarness(model=model, budget=Budget(calls=4, tokens=10_000))
    ctx = harness.create_context(Desk([]))

    async with harness.stream(
        for_each([trim, spawn(route)]), [" charged twice ", "hm"], ctx
    ) as run:
        text = "".join([event.text async for event in run if isinstance(event, events.TextDelta)])
        assert await run.result() == ["Done.", "handed over"]

    assert text == "Done."
    assert model.requests[1].items[-1].text == "refunded 7"
    assert ctx.context.queue == ["bug? hm"]
    assert ctx.usage.calls == 4


def test_a_loop_of_races_runs_from_plain_code():
    double = run_code(lambda n: n * 2)
    steps = loop(in_parallel([double, double], mode="race"), until=until.max_steps(3))
    assert AgentHarness().run_sync(steps, 1) == 8

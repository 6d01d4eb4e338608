"""What a first program does, and what it gets wrong."""

import json

import pytest

from noetic import (
    AgentHarness,
    Budget,
    RunPaused,
    ask,
    boolean,
    call_model,
    choice,
    for_each,
    run_code,
    score,
    spawn,
)
from noetic.errors import ConfigError
from noetic.journal import MemoryJournal
from noetic.testing import ScriptedModel


async def test_a_model_and_a_person_read_settled_results_and_the_run_resumes():
    model = ScriptedModel(["One of two."])
    harness = AgentHarness(model=model, journal=MemoryJournal())
    settled = for_each(run_code(lambda n: 1 // n), mode="settle")
    steps = [settled, call_model(), ask("Send it?")]
    with pytest.raises(RunPaused) as paused:
        await harness.run(steps, [1, 0], run_id="r")
    assert await harness.resume(steps, "r", answers={paused.value.requests[0].id: "yes"}) == "yes"
    with pytest.raises(RunPaused) as paused:
        await harness.run([settled, ask("Go on?")], [1, 0])

    (request,) = model.requests
    assert (
        json.loads(request.items[0].text)
        == paused.value.requests[0].details["input"]
        == [
            {"value": 1, "status": "fulfilled"},
            {
                "error": "ZeroDivisionError: integer division or modulo by zero",
                "status": "rejected",
            },
        ]
    )


async def test_a_cost_budget_can_be_spent_to_the_last_cent():
    model = ScriptedModel(lambda request: "ok", cost=0.1)
    harness = AgentHarness(model=model, budget=Budget(cost=0.3))
    results = await harness.run(for_each(call_model(), mode="settle", concurrency=1), ["hi"] * 4)
    assert [result.status for result in results] == ["fulfilled"] * 3 + ["rejected"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: boolean("Late?", criteria="It is late."),
        lambda: boolean("Late?", examples=["It is late."]),
        lambda: choice(["a", "b"], descriptions=["one", "two"]),
        lambda: score(["a", "b"], descriptions="low to high"),
    ],
)
def test_a_question_wants_mappings(build):
    with pytest.raises(ConfigError, match="give a mapping by outcome"):
        build()


@pytest.mark.parametrize(
    "build", [lambda: AgentHarness(budget=0.5), lambda: spawn(call_model(), budget=3)]
)
def test_a_number_is_no_budget(build):
    with pytest.raises(ConfigError, match=r"Budget\(calls="):
        build()


def test_a_path_is_no_journal():
    with pytest.raises(ConfigError, match=r"SQLiteJournal\(path\)"):
        AgentHarness(journal="runs.db")


async def test_listeners_are_a_list_and_answers_a_mapping():
    with pytest.raises(ConfigError, match="a list"):
        AgentHarness(listeners=print)
    with pytest.raises(ConfigError, match="by request"):
        await AgentHarness(journal=MemoryJournal()).resume(ask("Well?"), "r", answers=True)

import enum
from typing import Literal

import pytest

from noetic import (
    AgentHarness,
    BooleanAnswer,
    Message,
    Questions,
    Refusal,
    boolean,
    call_model,
    choice,
    decide,
    errors,
    route_switch,
    score,
)
from noetic.testing import ScriptedDecider, ScriptedModel
from tests.support.steps import inline, run


class Topic(enum.StrEnum):
    BILLING = "billing"
    BUG = "bug"


class Triage(Questions):
    topic = choice(Topic, "About what?")
    urgent = boolean("It is urgent.", threshold=0.8)
    mood = score(Literal["calm", "annoyed", "furious"], "How upset?")


def says(name):
    return inline(lambda text: f"{name}:{text}")


async def test_answers_have_their_types_and_arithmetic():
    mood = {"calm": 0.4, "annoyed": 0.15, "furious": 0.45}
    model = ScriptedDecider([{"topic": {"billing": 0.5, "bug": 0.5}, "urgent": 0.75, "mood": mood}])
    answers = await run(decide(Triage, model=model), {"text": "hi"})
    assert isinstance(answers, Triage)
    assert answers.topic.value is Topic.BILLING
    assert answers["urgent"] == BooleanAnswer(False, 0.75, source="scripted")
    assert answers.urgent.confidence == 0.25
    assert (answers.mood.value, answers.mood.level) == (pytest.approx(1.05), "furious")
    assert model.requests[0].input == '{"text": "hi"}'


async def test_a_missing_answer_is_a_refusal_and_the_rest_stand():
    questions = {"a": boolean("A?"), "two words": boolean("B?")}
    answers = await run(decide(questions, model=ScriptedDecider([{"a": True}])))
    assert answers["a"].value
    assert isinstance(answers["two words"], Refusal)


async def test_it_sees_the_conversation_only_through_its_selector_and_adds_nothing():
    model = ScriptedDecider(lambda request: {})
    harness = AgentHarness(decision_model=model)
    ctx = harness.create_context(items=[Message("user", "before")])
    await harness.run(decide(Triage), "x", ctx)
    await harness.run(decide(Triage, context=lambda ctx: {"said": ctx.items[0].text}), "x", ctx)
    assert [request.context for request in model.requests] == [None, {"said": "before"}]
    assert (len(ctx.items), ctx.usage.calls) == (1, 2)


async def test_a_repeat_within_a_run_is_not_asked_again():
    model = ScriptedDecider(lambda request: {})
    step = decide(Triage, model=model)
    steps = [step, inline(lambda _: "x"), step, inline(lambda _: "y"), step]
    await run(steps, "x")
    await run(step, "x")
    assert [request.input for request in model.requests] == ["x", "y", "x"]


@pytest.mark.parametrize(
    ("on", "keys", "answer", "expected"),
    [
        (Triage.topic, Topic, {"topic": {"billing": 0.25, "bug": 0.75}}, "bug"),
        ("topic", ["billing", "bug"], {"topic": {"billing": 0.26, "bug": 0.74}}, "unsure"),
        ("topic", ["billing"], {"topic": "bug"}, "default"),
        ("topic", Topic, {"topic": Refusal("no")}, "unsure"),
        (Triage.urgent, [True, False], {"urgent": 0.1}, "False"),
        (Triage.urgent, ["true", "false"], {"urgent": 0.9}, "true"),
        (Triage.urgent, [True, False], {"urgent": 0.79}, "unsure"),
        (Triage.mood, ["calm", "furious"], {"mood": "furious"}, "furious"),
        (
            lambda a: a.urgent.value,
            [True],
            {"topic": "bug", "urgent": True, "mood": "calm"},
            "True",
        ),
        (lambda a: "?", [True], {"topic": "bug", "urgent": True, "mood": "calm"}, "default"),
        (lambda a: 1 / 0, [True], {"topic": "bug", "urgent": True}, "unsure"),
    ],
)
async def test_a_route_takes_one_case_on_the_original_input(on, keys, answer, expected):
    switch = route_switch(
        decide(Triage, model=ScriptedDecider([answer])), on=on, min_confidence=0.75
    )
    cases = {key: says(key) for key in keys}
    route = switch.cases(cases, uncertain=says("unsure"), default=says("default"))
    assert await run(route, "text") == f"{expected}:text"


async def test_no_model_and_no_answers_are_errors_that_name_the_step():
    with pytest.raises(errors.ConfigError, match="/Triage#0: No model"):
        await run(decide(Triage))
    with pytest.raises(errors.ConfigError, match="/lambda#0: No decide step"):
        await run(inline(lambda _, ctx: ctx.answers(Triage)))


async def test_answers_can_be_a_model_s_input():
    model = ScriptedModel(["ok"])
    await run([decide(Triage, model=ScriptedDecider([{"topic": "bug"}])), call_model(model=model)])
    assert '"value": "bug"' in model.requests[0].items[0].text

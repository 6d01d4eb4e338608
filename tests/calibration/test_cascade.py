from pathlib import Path

import pytest

from noetic import AgentHarness, Budget, Refusal, boolean, decide
from noetic.decisions import Calibration, calibrate, cascade, evaluate
from noetic.errors import BudgetExceeded, ConfigError, ModelError
from noetic.models import Cached, DecisionReply, Distribution
from noetic.testing import ScriptedDecider, ScriptedModel, check_decision_model
from tests.support.labelled import answered, obedient, topic_step

QUESTIONS = {name: boolean(f"{name}?") for name in ("sure", "unsure", "refused", "skipped")}
harness = AgentHarness()


def strong(**options):
    return ScriptedDecider(lambda _: {"topic": "bug"}, name="strong", **options)


async def test_each_model_is_asked_only_what_is_left():
    first = ScriptedDecider([{"sure": 0.05, "unsure": 0.6, "refused": Refusal("No.")}], cost=0.01)
    second = ScriptedDecider([{"unsure": 0.9, "refused": 0.7, "skipped": 0.5}], cost=0.1)
    third = ScriptedDecider([{"refused": 0.55, "skipped": Refusal("Nor I.")}], cost=1)
    ctx = harness.create_context()
    answers = await harness.run(decide(QUESTIONS, model=cascade(first, second, third)), "x", ctx)
    assert list(second.requests[0].questions) == ["unsure", "refused", "skipped"]
    assert list(third.requests[0].questions) == ["refused", "skipped"]
    probabilities = [answers[name].probability for name in ("sure", "unsure", "refused")]
    assert probabilities == pytest.approx([0.05, 0.9, 0.55])
    assert answers["skipped"] == Refusal("Nor I.")
    assert (ctx.usage.calls, ctx.usage.cost) == (3, pytest.approx(1.11))


async def test_evaluate_shows_the_shares_and_the_saving():
    last = strong(cost=0.1)
    model = cascade(obedient(name="cheap", cost=0.001), last, min_confidence=0.7)
    report = await evaluate(
        topic_step(model=model), answered(0.75, right=8) + answered(0.5, wrong=2)
    )
    assert report["topic"].accuracy.value == 1
    assert [(s.model, s.share.value, s.usage.calls) for s in report.stages] == [
        ("cheap", 0.8, 10),
        ("strong", 0.2, 2),
    ]
    assert (report.savings.calls, report.savings.cost) == (8, pytest.approx(1 - 0.21))
    assert "8 calls of strong, about $0.7900" in str(report)
    assert len(last.requests) == 2


async def test_a_calibration_of_the_first_model_says_what_is_passed_on():
    examples = answered(0.99, right=200) + answered(0.9, wrong=50)
    calibration = await calibrate(topic_step(), examples)
    step = topic_step(model=cascade(obedient(), strong(), calibration=calibration))
    report = await evaluate(step, examples)
    assert (report["topic"].accuracy.value, report.stages[0].share.value) == (1, 0.8)
    other = cascade(obedient(name="other"), strong(), calibration=calibration)
    with pytest.raises(ConfigError, match="made for the model scripted"):
        await harness.run(topic_step(model=other), "bug 0.9")


async def test_a_cascade_is_calibrated_with_its_floor():
    step = topic_step(model=cascade(obedient(), strong()))
    calibration = await calibrate(step, answered(0.9, right=70))
    changed = cascade(obedient(), strong(), min_confidence=0.5)
    with pytest.raises(ConfigError, match=r"min_confidence=0\.8"):
        await harness.run(topic_step(model=changed, calibration=calibration), "bug 0.9")


async def test_malformed_odds_are_passed_on_and_an_unknown_price_stays_unknown():
    class Odd:
        name = "odd"

        async def decide(self, request, call):
            usage = (await strong().decide(request, call)).usage
            judgements = {"topic": Distribution((5.0,), source="odd")}
            return DecisionReply(judgements=judgements, usage=usage, model=self.name)

    report = await evaluate(topic_step(model=cascade(Odd(), strong(cost=1))), [("x", "bug")])
    assert report["topic"].accuracy.value == 1
    assert (report.cost, report.savings.cost) == (None, None)


async def test_a_failure_is_raised_and_what_came_before_is_charged():
    model = cascade(obedient(cost=0.25), ScriptedDecider([ModelError("Down.")]))
    ctx = harness.create_context()
    with pytest.raises(ModelError, match="Down"):
        await harness.run(topic_step(model=model), "bug 0.4", ctx)
    assert (ctx.usage.calls, ctx.usage.cost) == (1, 0.25)


async def test_a_budget_allows_for_every_model():
    step = topic_step(model=cascade(obedient(), strong()))
    assert (await harness.run(step, "other 0.4", budget=Budget(calls=2)))["topic"].value == "bug"
    with pytest.raises(BudgetExceeded):
        await harness.run(step, "other 0.4", budget=Budget(calls=1))


async def test_a_chat_model_can_take_part():
    unsure = ScriptedDecider(lambda _: {})
    await check_decision_model(cascade(unsure, ScriptedModel(lambda _: "{}")))


@pytest.mark.parametrize(
    "build",
    [
        lambda: cascade("local", ""),
        lambda: cascade("local", topic_step()),
        lambda: cascade("local", "openai:m", 0.8),
        lambda: cascade("local", "openai:m", min_confidence=80),
        lambda: cascade("local", "openai:m", calibration="triage.json"),
    ],
)
def test_bad_arguments_are_refused_at_once(build):
    with pytest.raises(ConfigError):
        build()


async def test_what_comes_from_a_cache_is_reported_as_free():
    model = Cached(cascade(obedient(cost=0.5), strong(cost=1)))
    report = await evaluate(topic_step(model=model), [("bug 0.9", "bug")] * 2, concurrency=1)
    assert (report.cost.value, report.stages[0].usage.cost) == (0.25, 0.5)


def test_its_name_never_changes_because_calibrations_and_journals_hold_it():
    stored = Calibration.load(Path(__file__).parent / "samples/calibration-1.json")
    name = cascade("local", "openai:m", calibration=stored).name
    assert name == "cascade(local, openai:m, min_confidence=0.8, calibration=f3fe56a1baf9)"

import json
import subprocess
import sys
from dataclasses import astuple
from enum import StrEnum

import anyio
import pytest

from noetic import AgentHarness, Budget, boolean, choice, decide, run_code, score
from noetic.decisions import evaluate
from noetic.errors import BudgetExceeded, ConfigError, ModelError
from noetic.testing import ScriptedDecider, ScriptedModel
from tests.support.labelled import TOPIC, answered, obedient, reply, topic_step

EXAMPLES = [
    *answered(0.95, right=5, wrong=1),
    *answered(0.55, right=1, wrong=1),
    ("bug 0.55", "bug"),
    ("refuse 0", "bug"),
]


class Desk(StrEnum):
    SALES = "Sales"
    REPAIRS = "Repairs"


async def test_the_measures_match_a_count_by_hand():
    report = await evaluate(topic_step(model=obedient(cost=0.01)), EXAMPLES)
    topic = report["topic"]
    assert astuple(topic.accuracy) == pytest.approx((0.7, 0.3968, 0.8922), abs=1e-4)
    assert topic.refusals == {"It would rather not.": 1}
    billing, bug, other = topic.labels.values()
    assert (billing.count, billing.precision.value, billing.recall.value) == (6, 6 / 8, 1)
    assert (bug.count, bug.precision.value, bug.recall.value) == (4, 1, 1 / 4)
    assert (other.precision, other.recall) == (None, None)
    assert [astuple(c) for c in topic.confusions] == [("bug", "billing", 2)]
    gap = (6 * abs(0.95 - 5 / 6) + 3 * abs(0.55 - 2 / 3)) / 9
    assert topic.calibration_error.value == pytest.approx(gap)
    assert topic.calibration_error.low < gap < topic.calibration_error.high
    curve = [(round(p.min_confidence, 2), p.coverage.value, p.error.value) for p in topic.curve]
    assert curve == [(0.95, 0.6, 1 / 6), (0.55, 0.9, 2 / 9)]
    assert [(m.position, m.input) for m in topic.mistakes] == [
        (5, "billing 0.95 #5"),
        (7, "billing 0.55 #1"),
    ]
    assert (report.usage.calls, report.usage.cost) == (10, pytest.approx(0.1))
    assert report.cost.value == pytest.approx(0.01)
    assert 0 < report.latency.median <= report.latency.p95


async def test_it_prints_and_is_plain_data():
    hostile = ("billing 0.99 \x1b[2J\nsecond line \ud83d", "other")
    report = await evaluate(topic_step(), [*EXAMPLES, hostile])
    text = str(report)
    assert "63.6% [35.4%, 84.8%]" in text
    assert r"\x1b[2J second line \ud83d" in text
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (data["format"], data["version"]) == ("noetic.report", 1)
    assert data["questions"]["topic"]["mistakes"][0]["input"] == hostile[0]


async def test_a_report_of_nothing_but_refusals_still_shows():
    report = await evaluate(topic_step(), [("refuse 0", "bug")])
    assert (report["topic"].accuracy.value, report["topic"].calibration_error) == (0, None)
    assert "It would rather not." in str(report)
    assert "It would rather not." in report._repr_html_()


@pytest.mark.parametrize(
    ("question", "said", "labels"),
    [
        (boolean("Spam?"), True, [True, "true", "Yes ", "Y", 1, "1", 1.0, "1.0"]),
        (boolean("Spam?"), False, [False, "FALSE", "no", 0, "0"]),
        (choice(Desk), "Repairs", [Desk.REPAIRS, "Repairs", " repairs"]),
        (choice(["card_payment", "bug"]), "card_payment", ["Card  Payment", "card-payment"]),
        (choice(["1", "-1", "B", "B-"]), "B-", ["b-"]),
        (choice(["1", "-1", "B", "B-"]), "-1", [-1, "-1.0"]),
        (score(["low", "mid", "high"]), "high", ["high", 2, "2", 2.0]),
        (score(["1", "2", "3"]), "2", [2, "2", 2.0]),
    ],
)
async def test_labels_are_taken_as_people_give_them(question, said, labels):
    step = decide({"q": question}, model=ScriptedDecider(lambda _: {"q": said}))
    forms = [form for label in labels for form in (label, {"q": label}, {question: label})]
    blanks = [None, "", float("nan"), {}]
    report = await evaluate(step, (({"n": n}, form) for n, form in enumerate(forms + blanks)))
    assert (report["q"].count, report["q"].accuracy.value) == (len(forms), 1)


async def test_a_score_has_an_error_in_levels_and_unlabelled_questions_are_not_scored():
    model = ScriptedDecider(lambda _: {"mood": {"low": 0.25, "high": 0.75}, "topic": "bug"})
    step = decide({"mood": score(["low", "mid", "high"]), "topic": TOPIC}, model=model)
    report = await evaluate(step, [("a", {"mood": "high"}), ("b", {"mood": "low"})])
    assert list(report.questions) == ["mood"]
    assert report["mood"].mean_absolute_error.value == pytest.approx((0.5 + 1.5) / 2)


@pytest.mark.parametrize(
    ("examples", "said"),
    [
        ([], "no labelled examples"),
        ("labels.csv", "are 'labels.csv'"),
        (["ab"], "Example 0 of decide is 'ab'"),
        ([("a", "bug")], "which question"),
        ([("a", {"topic": "bug"}), ("b", {"topic": "bugs"})], "Example 1 .* 'bugs'.*'billing'"),
        ([("a", {"topic": "bug-"})], "labels 'topic' as 'bug-'"),
        ([("a", {"topik": "bug"})], "'topik', which is not asked"),
        ([("a", {"stars": 0})], "labels 'stars' as 0"),
        ([(object(), {"topic": "bug"})], "neither text nor JSON"),
    ],
)
async def test_bad_examples_are_refused_before_any_call(examples, said):
    model = obedient()
    with pytest.raises(ConfigError, match=said):
        await evaluate(decide({"topic": TOPIC, "stars": score(["1", "2"])}, model=model), examples)
    assert not model.requests


async def test_it_needs_a_decide_step_and_a_sane_bound():
    with pytest.raises(ConfigError, match="needs a decide step"):
        await evaluate(run_code(str.strip), EXAMPLES)
    with pytest.raises(ConfigError, match="concurrency"):
        await evaluate(topic_step(), EXAMPLES, concurrency=0)


@pytest.mark.virtual_clock
@pytest.mark.parametrize(("options", "rounds"), [({}, 3), ({"concurrency": 4}, 12)])
async def test_concurrency_is_bounded(options, rounds):
    async def slow(request):
        await anyio.sleep(1)
        return reply(request)

    started = anyio.current_time()
    await evaluate(topic_step(model=ScriptedDecider(slow)), answered(0.9, right=48), **options)
    assert anyio.current_time() - started == pytest.approx(rounds)


async def test_the_harness_gives_the_model_the_context_and_one_budget():
    model = obedient(name="default")
    harness = AgentHarness(decision_model=model, budget=Budget(calls=10))
    step, ctx = topic_step(model=None, context=lambda c: c.context), harness.create_context("gold")
    assert (await evaluate(step, EXAMPLES, harness=harness, ctx=ctx)).model == "default"
    assert model.requests[0].context == {"context": "gold"}
    with pytest.raises(BudgetExceeded):
        await evaluate(step, EXAMPLES * 2, harness=harness)


async def test_a_chat_model_is_evaluated_too():
    model = ScriptedModel(lambda _: '{"spam": {"yes": 0.9}}', cost=0.5)
    report = await evaluate(decide({"spam": boolean("Spam?")}, model=model), [("Win!", True)])
    assert report["spam"].accuracy.value == 1
    assert report.usage.cost == 0.5 * len(model.requests)


async def test_a_failed_call_costs_one_example_and_a_dead_model_stops_the_run():
    report = await evaluate(topic_step(), [("fail 0", "bug"), *answered(0.9, right=3)])
    assert (report.failed, report["topic"].refusals) == (1, {"The server is down.": 1})
    model = obedient()
    for count in (2, 1000):
        with pytest.raises(ModelError, match="down"):
            await evaluate(topic_step(model=model), [("fail 0", "bug")] * count)
    assert len(model.requests) < 50


async def test_it_warns_of_examples_that_the_model_was_taught():
    question = choice(TOPIC.labels, examples={"billing": ["Billing  0.9 #0"]})
    report = await evaluate(decide({"topic": question}, model=obedient()), answered(0.9, right=3))
    assert report["topic"].seen == 1
    assert "among the question's own" in str(report)


def test_it_works_without_numpy():
    program = """
import sys; sys.modules["numpy"] = None
import anyio
from noetic.decisions import calibrate, evaluate
from tests.support.labelled import answered, topic_step
print(anyio.run(calibrate, topic_step(), answered(0.9, right=80)))
print(anyio.run(evaluate, topic_step(), answered(0.9, right=80)).to_html())
"""
    root = __file__.rpartition("tests")[0]
    said = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=root)
    assert "routes 70 of 70" in said and "<svg" in said

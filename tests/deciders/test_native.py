import pytest
from openai.types.decision import Decision
from openai.types.decision_create_params import DecisionCreateParams
from pydantic import TypeAdapter

from noetic import AgentHarness, Budget, Refusal, boolean, choice, decide, score
from noetic.errors import BudgetExceeded, ModelError
from noetic.models import OpenAIDecisions, SystemOne
from tests.support.mock_server import MockServer, Reply

QUESTIONS = {
    "late": boolean("Is it late?", criteria={True: "past its date"}),
    "desk": choice({"post": "Deliveries", "misc": None}, "Who?", examples={"post": list("abcd")}),
    "heat": score(["low", "mid", "high"], descriptions={"high": "today"}),
}
ANSWERS = {
    "late": {"type": "noul", "noul": 0.93},
    "desk": {
        "type": "choice",
        "choice": "post",
        "confidence": 0.6,
        "probabilities": {"post": 0.8, "misc": 0.2},
    },
    "heat": {"type": "score", "score": 1.6, "probabilities": {"0": 0.1, "1": 0.2, "2": 0.7}},
}
LISTED = [
    {"type": "predicate", "name": "late", "probability": 0.93},
    {
        "type": "choice",
        "name": "desk",
        "choice": "post",
        "confidence": 0.6,
        "probabilities": [
            {"value": "misc", "probability": 0.2},
            {"value": "post", "probability": 0.8},
        ],
    },
    {
        "type": "score",
        "name": "heat",
        "score": 1.6,
        "confidence": 0.4,
        "probabilities": [
            {"value": level, "label": label, "probability": p}
            for level, (label, p) in enumerate({"low": 0.1, "mid": 0.2, "high": 0.7}.items())
        ],
    },
]
REQUEST = TypeAdapter(DecisionCreateParams)


def ask(kind, reply, text="hi", **options):
    with MockServer(reply) as server:
        step = decide(QUESTIONS, model=kind("m", base_url=server.url, retry=None), **options)
        return AgentHarness().run_sync(step, text), server.requests[0]


def drained(value):
    if isinstance(value, dict):
        return {key: drained(item) for key, item in value.items()}
    return value if isinstance(value, str) else [drained(item) for item in value]


def assert_usual(answers):
    assert answers["late"].probability == 0.93
    assert (answers["desk"].value, answers["desk"].confidence) == ("post", pytest.approx(0.8))
    assert (answers["heat"].level, answers["heat"].value) == ("high", pytest.approx(1.6))
    assert answers["desk"].source == "native"


async def test_system_one_by_name(monkeypatch):
    usage = {"input_tokens": 90, "output_tokens": 9, "cost": 0.002}
    with MockServer({"model": "jev-1", "answers": ANSWERS, "usage": usage}) as server:
        monkeypatch.setenv("TYPESAFE_BASE_URL", server.url)
        monkeypatch.setenv("TYPESAFE_API_KEY", "a-test-key")
        harness = AgentHarness(decision_model="typesafe:jev-latest")
        ctx = harness.create_context()
        assert_usual(await harness.run(decide(QUESTIONS, instructions="Be fair."), "hi", ctx))
    (request,) = server.requests
    assert (request.path, request.headers["authorization"]) == (
        "/v1/systemone",
        "Bearer a-test-key",
    )
    assert request.body == {
        "model": "jev-latest",
        "state": "hi",
        "questions": {
            "late": {
                "type": "noul",
                "instructions": "Be fair.\nIs it late?",
                "criteria": {"true": "past its date", "false": "No."},
            },
            "desk": {
                "type": "choice",
                "instructions": "Be fair.\nWho?",
                "criteria": {"post": 'Deliveries Examples: "a", "b", "c"', "misc": None},
            },
            "heat": {
                "type": "score",
                "instructions": "Be fair.\nheat",
                "criteria": ["low", "mid", "high: today"],
            },
        },
    }
    assert list(request.body["questions"]["desk"]["criteria"]) == ["post", "misc"]
    assert (ctx.usage.total_tokens, ctx.usage.cost) == (99, 0.002)
    assert ctx.last_step.model == "typesafe:jev-1"


@pytest.mark.parametrize(
    ("name", "variable", "base", "answers", "path"),
    [
        ("systemone:ollama:a:8b", "OLLAMA_BASE_URL", "", ANSWERS, "/v1/systemone"),
        (
            "systemone:openrouter:a:8b",
            "OPENROUTER_BASE_URL",
            "/api/v1",
            ANSWERS,
            "/api/v1/systemone",
        ),
        ("openai-decisions:a:8b", "OPENAI_BASE_URL", "/v1/", LISTED, "/v1/decisions"),
    ],
)
def test_other_names(monkeypatch, name, variable, base, answers, path):
    with MockServer({"answers": answers, "usage": None}) as server:
        monkeypatch.setenv(variable, server.url + base)
        assert_usual(AgentHarness().run_sync(decide(QUESTIONS, model=name), "hi"))
    assert (server.requests[0].path, server.bodies[0]["model"]) == (path, "a:8b")


def test_openai_bodies_fit_the_sdks_types():
    usage = {
        "input_tokens": 9,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 1,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 10,
    }
    reply = {"model": "m", "answers": LISTED, "usage": usage}
    Decision.model_validate(reply)
    answers, request = ask(OpenAIDecisions, reply)
    assert_usual(answers)
    assert drained(REQUEST.validate_python(request.body)) == request.body
    assert "past its date" in request.body["questions"][0]["instructions"]


def test_context_and_blank_input_travel_as_data():
    data = {"input": "hi", "context": {"plan": "pro"}}
    _, request = ask(SystemOne, {"answers": ANSWERS}, context=lambda ctx: {"plan": "pro"})
    assert request.body["state"] == data
    _, request = ask(OpenAIDecisions, {"answers": LISTED}, context=lambda ctx: {"plan": "pro"})
    assert request.body["input"][0]["content"] == [{"type": "input_json", "data": data}]
    assert ask(SystemOne, {"answers": ANSWERS}, " ")[1].body["state"] == {"input": " "}


@pytest.mark.parametrize(
    "bad",
    [
        None,
        7,
        {"type": "refusal"},
        {"type": "box"},
        {"type": "choice"},
        {"type": "choice", "choice": "refund"},
        {"type": "choice", "choice": ["post"]},
        {"type": "choice", "choice": "post", "probabilities": {"post": 0.5, "refund": 0.5}},
        {"type": "choice", "choice": "post", "probabilities": {"post": 0.2, "misc": 0.1}},
        {"type": "choice", "choice": "post", "probabilities": {"post": 2, "misc": -1}},
        {"type": "choice", "choice": "post", "probabilities": [{"value": "post"}]},
    ],
)
def test_a_bad_answer_is_a_refusal_and_the_others_stand(bad):
    for kind, given in (
        (SystemOne, ANSWERS | {"desk": bad}),
        (OpenAIDecisions, [LISTED[0], bad, LISTED[2]]),
    ):
        answers, _ = ask(kind, {"answers": given})
        assert isinstance(answers["desk"], Refusal)
        assert (answers["late"].value, answers["heat"].level) == (True, "high")


def test_after_a_gap_answers_are_matched_only_by_name():
    answers, _ = ask(OpenAIDecisions, {"answers": [LISTED[0] | {"name": None}, LISTED[2]]})
    assert [isinstance(answers[name], Refusal) for name in QUESTIONS] == [True, True, False]
    assert_usual(ask(OpenAIDecisions, {"answers": [a | {"name": None} for a in LISTED]})[0])


def test_the_named_choice_breaks_a_tie_and_stands_in_for_missing_numbers():
    tie = {"type": "choice", "choice": "misc", "probabilities": {"post": 0.5, "misc": 0.5}}
    given = {"desk": tie, "heat": {"type": "score", "score": 1.2}}
    answers, _ = ask(SystemOne, {"answers": given})
    assert answers["desk"].value == "misc"
    assert (answers["heat"].level, answers["heat"].source) == ("mid", "label")


@pytest.mark.parametrize("kind", [SystemOne, OpenAIDecisions])
@pytest.mark.parametrize("reply", [{}, {"answers": "no"}, Reply({"detail": "bad"}, 422)])
def test_a_failed_request_raises(kind, reply):
    with pytest.raises(ModelError):
        ask(kind, reply)


async def test_many_questions_are_split_within_the_budget():
    questions = {f"q{n}": boolean("Is it?") for n in range(130)} | {"one": choice(["only"])}

    def reply(request):
        return {"answers": dict.fromkeys(request.body["questions"], ANSWERS["late"])}

    with MockServer(default=reply) as server:
        step = decide(questions, model=SystemOne("m", base_url=server.url))
        with pytest.raises(BudgetExceeded):
            await AgentHarness(budget=Budget(calls=2)).run(step, "hi")
        answers = await AgentHarness(budget=Budget(calls=3)).run(step, "hi")
    assert sorted(len(body["questions"]) for body in server.bodies) == [2, 64, 64]
    assert [answers[name].value for name in questions] == [True] * 130 + ["only"]

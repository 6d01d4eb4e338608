import pytest

from noetic import AgentHarness, Refusal, run_code
from noetic.errors import ConfigError, ModelError
from noetic.patterns import NoRoute, router
from noetic.testing import ScriptedDecider

UNSURE = {"route": {"bill": 0.6, "bug": 0.4}}


def tagged(tag):
    def route(text: str) -> str:
        return f"{tag}: {text}"

    return run_code(route, id=tag, pure=True)


ROUTES = {"bill": tagged("bill"), "bug": tagged("bug")}


async def routed(script, text, **options):
    return await AgentHarness(decision_model=ScriptedDecider(script)).run(
        router(ROUTES, **options), text
    )


async def test_the_first_rule_that_passes_picks_with_no_model_call():
    rules = {"bug": lambda text: "!" in text, "bill": lambda text: True}
    assert await routed([], "help!", rules=rules) == "bug: help!"


async def test_with_no_rule_passing_the_model_picks_from_the_descriptions():
    model = ScriptedDecider([{"route": "bill"}])
    step = router(ROUTES, rules={"bug": lambda _: False}, descriptions={"bill": "$"}, model=model)
    assert await AgentHarness().run(step, "twice") == "bill: twice"
    assert model.requests[0].questions["route"].descriptions == ("$", None)
    assert (step.input_type, step.output_type) == (str, str)


@pytest.mark.parametrize("reply", [UNSURE, {"route": Refusal("no")}])
async def test_an_unusable_pick_takes_the_default(reply):
    assert await routed([reply], "hm", min_confidence=0.7, default=tagged("human")) == "human: hm"


async def test_with_no_default_an_unusable_pick_fails_with_the_evidence():
    with pytest.raises(NoRoute, match="unsure") as failure:
        await routed([UNSURE], "hm", min_confidence=0.7)
    assert failure.value.probabilities == UNSURE["route"]
    with pytest.raises(NoRoute, match="off topic"):
        await routed([{"route": Refusal("off topic")}], "hm")


async def test_a_model_error_is_not_hidden_by_the_default():
    with pytest.raises(ModelError, match="down"):
        await routed([ModelError("down")], "hm", default=tagged("human"))


def test_bad_setup():
    with pytest.raises(ConfigError, match="no routes"):
        router({})
    with pytest.raises(ConfigError, match="rule for 'bugs'"):
        router(ROUTES, rules={"bugs": bool})
    with pytest.raises(ConfigError, match="'bugs'"):
        router(ROUTES, descriptions={"bugs": "broken"})

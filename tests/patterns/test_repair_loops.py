import pytest

from noetic import AgentHarness, ModelParams, run_code
from noetic.errors import ConfigError, ModelError, ModelRefused, StepError
from noetic.patterns import (
    Accepted,
    Check,
    Draft,
    NoSolution,
    generate_test_repair,
    generator_critic,
)
from noetic.testing import ScriptedModel
from tests.patterns.helpers import constant, scripted, texts, verdict


async def test_feedback_goes_into_the_same_conversation_which_stays_private():
    drafts = []

    @run_code
    async def is_good(draft: Draft[str]) -> Check:
        drafts.append(draft)
        return Check(draft.candidate == "good", "Not good.")

    harness, model = scripted(["bad", "```python\ngood\n```"])
    ctx = harness.create_context()
    assert await harness.run(generate_test_repair(is_good), "task", ctx) == Accepted("good", 2)
    assert drafts == [Draft("task", "bad", 1), Draft("task", "good", 2)]
    task, first, feedback = texts(model.requests[1])
    assert (task, first) == ("task", "bad")
    assert "Not good." in feedback
    assert not ctx.items


@pytest.mark.parametrize(
    ("reply", "extract_code"),
    [("```\na\n```", False), ("See:\n```\na\n```", True), ("```\na\n```\n```\nb\n```", True)],
)
async def test_other_fences_are_kept(reply, extract_code):
    step = generate_test_repair(constant(Check(True)), extract_code=extract_code)
    assert (await scripted([reply])[0].run(step, "task")).candidate == reply


async def test_a_typed_candidate():
    step = generate_test_repair(constant(Check(True)), output=list[int])
    assert (step.input_type, step.output_type) == (str, Accepted[list[int]])
    assert await scripted(["[1, 2]"])[0].run(step, "task") == Accepted([1, 2], 1)


async def test_a_rejected_candidate_is_never_the_output():
    step = generate_test_repair(constant(Check(False, "No.")), max_attempts=2)
    with pytest.raises(NoSolution, match=r"max_attempts \(2\)") as failure:
        await scripted(["one", "two"])[0].run(step, "task")
    assert (failure.value.candidates, failure.value.feedback) == (["one", "two"], ["No.", "No."])
    assert failure.value.path.startswith("/generate_test_repair#0")


@pytest.mark.parametrize(
    "test", [constant(None), constant("ok"), constant(Check("no")), run_code(lambda _: 1 / 0)]
)
async def test_a_broken_test_fails_the_pattern(test):
    with pytest.raises(StepError):
        await scripted(["one"])[0].run(generate_test_repair(test), "task")


async def test_the_critic_sees_only_the_task_and_the_latest_candidate():
    critic = ScriptedModel([verdict(False, "Too long."), verdict(True)])
    harness, model = scripted(["first draft", "second draft"])
    step = generator_critic(
        critic_model=critic, criteria="Be strict.", params=ModelParams(temperature=1)
    )
    assert await harness.run(step, "a poem") == Accepted("second draft", 2)
    assert texts(critic.requests[1]) == ["Task:\na poem\n\nCandidate:\nsecond draft"]
    assert "Be strict." in critic.requests[0].instructions
    assert "Too long." in texts(model.requests[1])[-1]
    assert model.requests[0].params.temperature == 1


async def test_the_critic_is_the_generators_model_by_default():
    step = generator_critic(model=ScriptedModel(["draft", verdict(True)]))
    assert await scripted([])[0].run(step, "task") == Accepted("draft", 1)


@pytest.mark.parametrize("replies", [["Looks ok: true!"] * 3, [ModelRefused("no")]])
async def test_an_unreadable_verdict_is_a_rejection(replies):
    with pytest.raises(NoSolution, match="no verdict"):
        await scripted(["draft", *replies])[0].run(generator_critic(max_attempts=1), "task")


async def test_a_critic_that_is_down_fails_the_pattern():
    with pytest.raises(ModelError, match="down"):
        await scripted(["draft", ModelError("down")])[0].run(generator_critic(), "task")


def test_bad_setup():
    with pytest.raises(ConfigError, match="run_code"):
        generate_test_repair(lambda draft: Check(True))
    with pytest.raises(ConfigError, match="max_attempts of generator_critic"):
        generator_critic(max_attempts=0)


async def test_a_set_is_shown_to_the_critic_in_order_so_that_another_process_can_resume():
    letters = list("abcdefghijkl")
    model = ScriptedModel([str(letters).replace("'", '"'), '{"ok": true}'])
    await AgentHarness(model=model).run(generator_critic(output=set[str]), "Some letters.")
    assert model.requests[1].items[0].text.endswith(str(letters).replace("'", '"'))

import re

import anyio
import pytest

from noetic import call_model, run_code
from noetic.errors import ConfigError
from noetic.patterns import NoSolution, PlanFailed, PlanResult, plan_and_execute
from noetic.testing import ScriptedModel
from tests.patterns.helpers import constant, last_text, plan, scripted, texts

pytestmark = pytest.mark.virtual_clock


class Executor:
    def __init__(self, failing=(), **seconds):
        self.starts, self.prompts = {}, {}
        origin = anyio.current_time()

        async def execute(prompt: str) -> str:
            name = re.search(r"Your step: do (\S+)", prompt)[1]
            self.starts[name], self.prompts[name] = round(anyio.current_time() - origin), prompt
            await anyio.sleep(seconds.get(name, 1))
            if name in failing:
                raise ValueError(f"{name} broke")
            return name.upper()

        self.step = run_code(execute)


async def test_steps_start_when_their_own_dependencies_end_and_get_their_results():
    executor = Executor(slow=10)
    harness, model = scripted([plan("end next slow", "next quick", "quick", "slow"), "summed"])
    step = plan_and_execute(executor.step)
    result = await harness.run(step, "the task")
    assert executor.starts == {"quick": 0, "slow": 0, "next": 1, "end": 10}
    assert (result.text, result.replans) == ("summed", 0)
    assert list(result.results.values()) == ["END", "NEXT", "QUICK", "SLOW"]
    assert "the task" in executor.prompts["end"]
    assert re.findall("[A-Z]{3,}", executor.prompts["end"]) == ["NEXT", "SLOW"]
    assert "- end: END" in texts(model.requests[1])[0]
    assert (step.input_type, step.output_type) == (str, PlanResult[str])


async def test_concurrency_is_bounded_and_synthesis_is_optional():
    executor = Executor()
    step = plan_and_execute(executor.step, concurrency=2, synthesize=False)
    result = await scripted([plan(*"abcde")])[0].run(step, "task")
    assert sorted(executor.starts.values()) == [0, 0, 1, 1, 2]
    assert result.text.startswith("- a: A\n- b: B")


async def test_an_executor_does_not_see_the_planners_conversation():
    inner = ScriptedModel(["done"])
    step = plan_and_execute(call_model(model=inner), synthesize=False)
    await scripted([plan("a")])[0].run(step, "task")
    assert len(inner.requests[0].items) == 1


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (plan("a b", "b a"), "cycle: 'a' -> 'b' -> 'a'"),
        (plan("a a"), "cycle: 'a' -> 'a'"),
        (plan("a", "a"), "'a' is used twice"),
        (plan("a ghost"), "'a' depends on 'ghost'"),
        (plan(), "empty"),
        (plan(*"abcd"), "4 steps"),
    ],
)
async def test_an_invalid_plan_goes_back_a_bounded_number_of_times(bad, complaint):
    executor = Executor()
    step = plan_and_execute(executor.step, max_steps=3, max_attempts=2, synthesize=False)
    with pytest.raises(NoSolution, match=complaint) as failure:
        await scripted([bad, bad])[0].run(step, "task")
    assert failure.value.candidates == [bad, bad]
    assert executor.starts == {}
    harness, model = scripted([bad, plan("ok")])
    assert (await harness.run(step, "task")).results == {"ok": "OK"}
    assert complaint in last_text(model.requests[1])


async def test_a_failure_starts_nothing_new_keeps_running_steps_and_replans():
    executor = Executor(failing=["bad"], slow=5)
    plans = [plan("bad", "slow", "later slow", "child bad"), plan("slow"), plan("x slow", "y x")]
    harness, model = scripted(plans)
    result = await harness.run(plan_and_execute(executor.step, synthesize=False), "task")
    assert executor.starts == {"bad": 0, "slow": 0, "x": 5, "y": 6}
    assert (result.results, result.replans) == ({"slow": "SLOW", "r1-x": "X", "r1-y": "Y"}, 1)
    assert "bad broke" in last_text(model.requests[1])
    assert "'slow' belongs to a finished step" in last_text(model.requests[2])
    assert "SLOW" in executor.prompts["x"]


async def test_with_no_replans_left_it_fails_with_the_evidence():
    executor = Executor(failing=["bad"], bad=2)
    with pytest.raises(PlanFailed, match="max_replans") as failure:
        await scripted([plan("a", "bad"), plan("bad")])[0].run(plan_and_execute(executor.step), "t")
    assert failure.value.results == {"a": "A"}
    assert list(failure.value.failures) == ["bad", "r1-bad"]


async def test_ids_that_look_like_paths_stay_text():
    step = plan_and_execute(Executor().step, synthesize=False)
    result = await scripted([plan("a/b#0", "@[1] a/b#0")])[0].run(step, "task")
    assert list(result.results) == ["a/b#0", "@[1]"]


@pytest.mark.parametrize("name", ["concurrency", "max_steps", "max_attempts", "max_replans"])
def test_bad_bounds(name):
    with pytest.raises(ConfigError, match=f"{name} of plan_and_execute"):
        plan_and_execute(constant(1), **{name: -1})

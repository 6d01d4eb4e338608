"""Each pattern is interrupted at each of its model calls in turn, rebuilt, and resumed."""

import itertools
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass

import anyio
import pytest

from noetic import (
    AgentHarness,
    Context,
    ModelParams,
    RunPaused,
    ToolCall,
    ToolResult,
    ask,
    call_model,
    run_code,
    spawn,
)
from noetic import patterns as p
from noetic.errors import ModelError
from noetic.journal import MemoryJournal, SQLiteJournal
from noetic.testing import ScriptedDecider, ScriptedModel
from tests.patterns.helpers import add, constant, last_text, plan, scripted, texts, verdict


@dataclass(frozen=True)
class Order:
    item: str


@run_code
async def name_of(order: Order) -> str:
    return order.item


@run_code
async def third_time(draft: p.Draft[str]) -> p.Check:
    return p.Check(draft.attempt == 3, f"Attempt {draft.attempt} fails.")


def item_and_state(visit: p.Visit[Order]) -> str:
    return f"{visit.input.item} {visit.state}"


class OnePassage:
    async def search(self, query, /, *, limit, ctx):
        return [p.Passage("a", "text")]


def in_turn(*replies):
    """Reply by how far the conversation has gone, so that no state outlives an interruption."""

    def reply(request):
        is_heard = [
            isinstance(i, ToolResult) or getattr(i, "role", "") == "user" for i in request.items
        ]
        return replies[sum(heard for heard, _ in itertools.groupby(is_heard)) - 1]

    return reply


def echo(request):
    return f"<{last_text(request)}>"


def planning(request):
    if request.output:
        return in_turn(plan("a a"), plan("a", "b", "bad a b", "c bad"), plan("d a", "e"))(request)
    if "do bad" in last_text(request):
        raise ModelError("down")
    return echo(request)


def leading(request):
    if not request.tools:
        return echo(request)
    calls = [ToolCall.of("delegate_w", task=task) for task in "abc"]
    return in_turn(calls, last_text(request))(request)


def criticising(request):
    if request.output:
        return verdict("three" in last_text(request), "Again.")
    return in_turn("one", "two", "three")(request)


def graph():
    say = call_model()
    return p.workflow_graph(
        [
            p.node("name", name_of),
            p.node("a", say, after=["name"], input=lambda r: f"a {r['name']}"),
            p.node("b", say, input=lambda r: f"b {r.input.item}"),
            p.node("c", say, after=["a"], input=lambda r: r["a"]),
            p.node("skipped", say, when=lambda r: False),
            p.node("d", say, after=["b", "c"], input=lambda r: r.outputs),
        ]
    )


def machine():
    think = call_model(prompt=item_and_state)
    rules = {"a": {"go": "b"}, "b": {"go": "c"}}
    return p.state_machine(rules, initial="a", terminal=["c"], on_enter=dict.fromkeys("abc", think))


ACTION = 'Action: add\nAction Input: {"a": 1, "b": 2}'
SEARCH = ToolCall.of("search_documents", query="q")
# The pattern, its input, the model's script, and how many calls a whole run makes.
CASES = {
    "tool_loop": (
        lambda: p.tool_loop([add]),
        "task",
        in_turn(ToolCall.of("add", a=1, b=2), ToolCall.of("add", a=3, b=4), "ten"),
        3,
    ),
    "react": (lambda: p.react([add]), "task", in_turn(ACTION, "Action: add", "three"), 3),
    "plan_and_execute": (lambda: p.plan_and_execute(call_model()), "task", planning, 9),
    "router": (
        lambda: p.router({"a": call_model() >> call_model(), "b": constant("b")}),
        "task",
        echo,
        3,
    ),
    "supervisor": (
        lambda: p.supervisor([p.worker("w", call_model(), description="")]),
        "task",
        leading,
        5,
    ),
    "generate_test_repair": (lambda: p.generate_test_repair(third_time), "task", echo, 3),
    "generator_critic": (p.generator_critic, "task", criticising, 6),
    "workflow_graph": (graph, Order("tea"), echo, 4),
    "state_machine": (machine, Order("tea"), lambda _: "go", 3),
    "self_consistency": (
        lambda: p.self_consistency(params=ModelParams(seed=0)),
        "task",
        lambda request: str(request.params.seed % 2),
        5,
    ),
    "rag_agent": (
        lambda: p.rag_agent(OnePassage(), max_searches=2),
        "task",
        lambda request: (
            in_turn(SEARCH, "So [z].", SEARCH, SEARCH)(request) if request.tools else "[a]"
        ),
        5,
    ),
}


class Models:
    """Answers `allowed` calls. The next one waits for the rest to settle, and cancels the run."""

    def __init__(self, script, journal=None, allowed=None):
        self.answered, self.scope = [], anyio.CancelScope()

        async def answer(request, script=script):
            if len(self.answered) == allowed:
                await anyio.sleep(1)
                self.scope.cancel()
                await anyio.sleep_forever()
            self.answered.append(repr(request))
            return script(request)

        decider = ScriptedDecider(lambda request: answer(request, lambda _: {"route": "a"}))
        self.harness = AgentHarness(
            model=ScriptedModel(answer), decision_model=decider, journal=journal
        )


@pytest.mark.virtual_clock
@pytest.mark.parametrize("name", CASES)
async def test_a_resumed_pattern_repeats_no_recorded_call(name):
    build, value, script, calls = CASES[name]
    whole = Models(script)
    expected = await whole.harness.run(build(), value)
    assert len(whole.answered) == calls
    for allowed in range(calls):
        journal = MemoryJournal()
        before, after, again = (Models(script, journal, most) for most in (allowed, None, None))
        with before.scope:
            await before.harness.run(build(), value, run_id="run")
        assert before.scope.cancelled_caught
        assert await after.harness.resume(build(), "run") == expected
        assert Counter(before.answered + after.answered) == Counter(whole.answered)
        assert await again.harness.resume(build(), "run") == expected
        assert again.answered == []


def test_every_pattern_has_a_case():
    assert set(CASES) == {name for name in p.__all__ if name.islower()} - {"node", "worker"}


@pytest.mark.virtual_clock
async def test_a_pause_in_one_node_lets_the_others_finish_and_holds_its_dependants():
    step = p.workflow_graph(
        [
            p.node("asked", ask("Which?")),
            p.node("after", call_model(), after=["asked"], input=lambda r: r["asked"]),
            p.node("beside", call_model()),
        ],
        concurrency=1,
    )
    harness, model = scripted(echo, journal=MemoryJournal())
    with pytest.raises(RunPaused) as pause:
        await harness.run(step, "x", run_id="run")
    assert [texts(request) for request in model.requests] == [["x"]]
    outputs = await harness.resume(step, "run", answers={pause.value.requests[0].id: "that"})
    assert outputs == {"asked": "that", "after": "<that>", "beside": "<x>"}
    assert len(model.requests) == 2


@pytest.mark.virtual_clock
async def test_a_step_that_a_failure_held_back_stays_held_back_on_resume():
    @run_code
    async def execute(prompt: str) -> str:
        if "do bad" in prompt:
            raise ValueError("bad")
        await anyio.sleep(1)
        return "done"

    step = p.plan_and_execute(execute, synthesize=False).map(lambda result: list(result.results))
    step = step >> ask(str)
    harness, _ = scripted([plan("a", "b a", "bad"), plan("c")], journal=MemoryJournal())
    with pytest.raises(RunPaused) as first:
        await harness.run(step, "task", run_id="run")
    with pytest.raises(RunPaused) as second:
        await harness.resume(step, "run")
    assert first.value.requests[0].prompt == second.value.requests[0].prompt == "['a', 'r1-c']"


@pytest.mark.virtual_clock
async def test_a_recorded_failure_keeps_its_class_and_evidence():
    failing = spawn(p.generate_test_repair(third_time, max_attempts=1))

    @run_code(pure=True)
    async def recover(task: str, ctx: Context[object]) -> list[str]:
        with pytest.raises(p.NoSolution) as failure:
            await ctx.run(failing, task)
        await ctx.run(ask("Go on?"), None)
        return failure.value.candidates

    harness, _ = scripted(["draft"], journal=MemoryJournal())
    with pytest.raises(RunPaused) as pause:
        await harness.run(recover, "task", run_id="run")
    answers = {pause.value.requests[0].id: "yes"}
    assert await harness.resume(recover, "run", answers=answers) == ["draft"]


PROGRAM = """
import os, signal, sys
from noetic import AgentHarness, call_model
from noetic.journal import SQLiteJournal
from noetic.patterns import state_machine
from noetic.testing import ScriptedModel

rules = {"draft": {"submit": "review"}, "review": {"approve": "done"}}
def build():
    entries = {"draft": call_model()}
    return state_machine(rules, initial="draft", terminal=["done"], on_enter=entries)

if __name__ == "__main__":
    AgentHarness(
        model=ScriptedModel(["submit"]),
        journal=SQLiteJournal(sys.argv[1]),
        on_pause=lambda request: os.kill(os.getpid(), signal.SIGKILL),
    ).run_sync(build(), "text", run_id="run")
"""


def test_a_machine_survives_a_killed_process(tmp_path):
    path = tmp_path / "runs.db"
    assert subprocess.run([sys.executable, "-c", PROGRAM, path]).returncode == -signal.SIGKILL
    program = {"__name__": "resumed"}
    exec(PROGRAM, program)

    async def carry_on():
        harness, _ = scripted([], journal=SQLiteJournal(path))
        with pytest.raises(RunPaused) as pause:
            await harness.resume(program["build"](), "run")
        answers = {pause.value.requests[0].id: "approve"}
        return await harness.resume(program["build"](), "run", answers=answers)

    assert anyio.run(carry_on).path == ("draft", "review", "done")

from dataclasses import dataclass, field
from enum import StrEnum

import anyio
import pytest

from noetic import (
    Budget,
    Fulfilled,
    Message,
    Questions,
    RetryPolicy,
    State,
    ToolCall,
    Usage,
    boolean,
    call_model,
    choice,
    conditional,
    decide,
    embed,
    errors,
    for_each,
    in_parallel,
    invoke_tool,
    loop,
    otherwise,
    route_switch,
    run_code,
    schedule,
    spawn,
    tool,
    until,
    when,
    with_context,
)
from noetic.layers import Instructions, Scratchpad
from noetic.models import Embeddings
from noetic.patterns import PlanResult, plan_and_execute
from noetic.testing import ScriptedDecider, ScriptedModel


@run_code
async def add_one(n: int) -> int:
    return n + 1


@run_code
def double(n: int) -> int:
    return n * 2


@run_code
async def hang(value: object) -> int:
    await anyio.sleep_forever()


@run_code
async def fail(value: object) -> int:
    raise KeyError("gone")


async def test_code_of_every_sort_in_a_sequence(backend):
    @run_code
    async def nested(n: int, ctx) -> str:
        return f"{await ctx.run([add_one, double], n)} at {ctx.path} for {ctx.params['who']}"

    steps = [add_one, double.map(lambda n: n + 3), nested]
    assert await backend.run(steps, 1, params={"who": "me"}) == "16 at /nested#0 for me"


async def test_a_model_with_tools_and_a_typed_output(backend):
    @dataclass
    class Total:
        amount: int

    @tool
    def add(a: int, b: int) -> int:
        return a + b

    @tool
    async def broken() -> str:
        raise OSError("no disk")

    helper = tool(call_model(id="helper", model=ScriptedModel(["helped"])))
    calls = [ToolCall.of("add", a=1, b=2), ToolCall.of("broken"), ToolCall.of("helper", input="x")]
    model = ScriptedModel([calls, '{"amount": 3}'], cost=0.5)
    step = call_model(tools=[add, broken, helper], output=Total)

    assert await backend.run(step, "Sum it.", model=model) == Total(3)
    results = model.requests[1].items[-3:]
    assert [(r.text, r.is_error) for r in results] == [
        ("3", False),
        ("OSError: no disk", True),
        ("helped", False),
    ]
    assert (backend.ctx.usage.calls, backend.ctx.usage.cost) == (3, 1.0)
    assert len(backend.ctx.items) == 8
    assert len(backend.ctx.last_step.tool_calls) == 3


async def test_invoke_tool_and_embed(backend):
    @tool
    async def split(text: str, by: str) -> list[str]:
        return text.split(by)

    class Lengths:
        name = "lengths"

        async def embed(self, texts, call):
            return Embeddings(vectors=[[float(len(t))] for t in texts], usage=Usage(calls=1))

    steps = [invoke_tool(split, args={"by": "-"}), embed(Lengths())]
    assert await backend.run(steps, {"text": "a-bcd"}) == [[1.0], [3.0]]
    assert backend.ctx.usage.calls == 1


class Topic(StrEnum):
    BILLING = "billing"
    BUG = "bug"


class Triage(Questions):
    topic = choice(Topic, "What is it about?")
    urgent = boolean("It is urgent.")


async def test_a_case_reads_the_answers_that_routed_to_it(backend):
    @run_code
    async def file_bug(text: str, ctx) -> str:
        answers = ctx.answers(Triage)
        return f"{text} {answers.topic.value.name} {answers.urgent.value} {ctx.last_step.model}"

    decider = ScriptedDecider([{"topic": "bug", "urgent": 0.9}])
    route = route_switch(decide(Triage, model=decider), on=Triage.topic, min_confidence=0.5).cases(
        {Topic.BUG: file_bug, Topic.BILLING: fail}, uncertain=fail
    )
    assert await backend.run(route, "crash") == "crash BUG True scripted"


async def test_a_reused_decision_is_asked_once(backend):
    decider = ScriptedDecider([{"topic": "billing", "urgent": 0.1}])
    step = for_each(decide(Triage, model=decider, reuse=True), concurrency=1)
    first, second = await backend.run(step, ["same", "same"])
    assert type(first) is Triage
    assert first.topic.value is Topic.BILLING
    assert (second, backend.ctx.usage.calls) == (first, 1)


def negate(n: int) -> int:
    return -n


async def test_conditionals_pick_known_and_newly_built_steps(backend):
    table = {1: add_one, 2: double}
    by_route = conditional(lambda n: table.get(n) or (run_code(negate) if n == 3 else None))
    by_clause = conditional(when(lambda n: n > 3, double), otherwise(add_one))
    assert await backend.run(for_each([by_route, by_clause]), [1, 2, 3, 9]) == [3, 8, -2, 18]


async def test_parallel_modes(backend):
    step = in_parallel(
        (
            in_parallel((add_one, double)),
            in_parallel([hang, fail, double], mode="race"),
            in_parallel([add_one, double], merge=sum),
            in_parallel([add_one], mode="settle"),
        )
    )
    assert await backend.run(step, 5) == ((6, 10), 10, 16, [Fulfilled(6)])


async def test_one_failing_path_fails_all(backend):
    with pytest.raises(errors.StepError) as caught:
        await backend.run(in_parallel([hang, fail, hang]), 0)
    assert caught.value.path == "/in_parallel#0[1]/fail#0"
    assert repr(caught.value.__cause__) == "KeyError('gone')"


async def test_a_race_that_all_lose_lists_every_error(backend):
    with pytest.raises(errors.RaceLost) as caught:
        await backend.run(in_parallel([fail, fail], mode="race"), 0)
    assert [error.path for error in caught.value.errors] == [
        "/in_parallel#0[0]/fail#0",
        "/in_parallel#0[1]/fail#0",
    ]


async def test_loops(backend):
    counted = loop(add_one, until=until.max_steps(3))
    tested = loop(double, until=lambda snapshot: snapshot.output > 20, prepare_next=lambda n: n + 1)
    assert await backend.run([counted, tested], 0) == 30


async def test_a_schedule_keeps_state_until_it_is_aborted(backend):
    rounds = State("rounds", int, default=0)
    seen = []

    @run_code
    async def tick(value: None, ctx) -> None:
        seen.append(ctx.get(rounds))
        ctx.set(rounds, seen[-1] + 1)
        if len(seen) == 2:
            ctx.abort("enough")

    with pytest.raises(errors.Aborted, match="enough"):
        await backend.run(schedule(tick, interval=0.01), None)
    assert seen == [0, 1]


@dataclass
class Desk:
    name: str
    log: list = field(default_factory=list)


async def test_contexts_are_the_very_objects_given(backend):
    @run_code
    async def sign(text: str, ctx) -> str:
        ctx.context.log.append(text)
        return text + ctx.context.name

    outer, inner = Desk("o"), Desk("i")
    steps = [sign, with_context(sign, context=inner), sign]
    assert await backend.run(steps, "", context=outer) == "oio"
    assert (outer.log, inner.log) == (["", "oi"], ["o"])


async def test_a_spawn_has_its_own_conversation_and_its_usage_rolls_up(backend):
    model = ScriptedModel(["inner", "outer"])
    steps = [spawn(call_model()), call_model()]
    start = {"items": [Message("user", "earlier")]}
    assert await backend.run(steps, "hi", model=model, start=start) == "outer"
    assert [item.text for item in model.requests[0].items] == ["hi"]
    assert [item.text for item in backend.ctx.items] == ["earlier", "inner", "outer"]
    assert backend.ctx.usage.calls == 2


async def test_timeouts(backend):
    slow = run_code(hang.execute, id="slow", timeout=0.01)
    step = in_parallel([slow, spawn(hang, timeout=0.01)], mode="settle")
    assert [type(each.error) for each in await backend.run(step, 0)] == [errors.StepTimeout] * 2


async def test_a_budget_holds_across_paths(backend):
    model = ScriptedModel(lambda request: "ok")
    step = for_each(call_model(model=model), mode="settle")
    results = await backend.run(step, list("abcd"), limits={"budget": Budget(calls=2)})
    refused = [r.error for r in results if not isinstance(r, Fulfilled)]
    assert [(type(error), error.field) for error in refused] == [
        (errors.BudgetExceeded, "calls")
    ] * 2
    assert len(model.requests) == 2


async def test_a_budget_holds_inside_code(backend):
    model = ScriptedModel(lambda request: "ok")
    talk = call_model(model=model)

    @run_code
    async def chatter(text: str, ctx) -> None:
        for _ in range(5):
            await ctx.run(talk, text)

    with pytest.raises(errors.BudgetExceeded):
        await backend.run([talk, chatter], "hi", budget=Budget(calls=3))
    assert len(model.requests) == backend.ctx.usage.calls == 3


@pytest.mark.parametrize("budget", [Budget(calls=3), Budget(cost=0.35)], ids=["calls", "cost"])
async def test_a_budget_holds_across_code_on_parallel_paths(backend, budget):
    model = ScriptedModel(lambda request: "ok", cost=0.1)
    talk = call_model(model=model)

    @run_code
    async def chatter(text: str, ctx) -> str:
        return await ctx.run([talk, talk], text)

    results = await backend.run(for_each(chatter, mode="settle"), list("abcd"), budget=budget)
    refused = [r.error for r in results if not isinstance(r, Fulfilled)]
    assert {type(error) for error in refused} == {errors.BudgetExceeded}
    assert all("/chatter#0/call_model#" in e.path and "relay" not in e.path for e in refused)
    assert len(model.requests) == backend.ctx.usage.calls == 3


async def test_a_call_that_code_gives_up_holds_none_of_the_budget(backend):
    async def reply(request):
        if request.items[-1].text == "slow":
            impatient.cancel()
            await anyio.sleep_forever()
        return "ok"

    talk, impatient = call_model(model=ScriptedModel(reply)), None

    @run_code
    async def chatter(value: None, ctx) -> str:
        nonlocal impatient
        with anyio.CancelScope() as impatient:
            await ctx.run(talk, "slow")
        return await ctx.run(talk, "quick")

    assert await backend.run(chatter, None, budget=Budget(calls=1)) == "ok"


async def test_a_step_is_tried_as_often_as_its_policy_says_and_no_more(backend):
    keys = []

    @run_code(retry=RetryPolicy(3, initial_delay=0))
    async def flaky(value: None, ctx) -> None:
        keys.append(ctx.idempotency_key)
        raise ValueError("again")

    with pytest.raises(errors.StepError) as caught:
        await backend.run(flaky, None)
    assert (caught.value.attempts, len(keys), len(set(keys))) == (3, 3, 1)


async def test_a_pattern_runs_the_steps_that_it_captured(backend):
    plan = '{"steps": [{"id": "a", "description": "Count."}]}'
    step = plan_and_execute(run_code(lambda task: "Count." in task, id="count"))
    done = await backend.run(step, "Take stock.", model=ScriptedModel([plan, "Counted."]))
    assert done == PlanResult("Counted.", results={"a": True}, replans=0)


async def test_layers_shape_what_a_model_is_sent(backend):
    @dataclass
    class Notes:
        name: str = ""

    pad = Scratchpad(Notes)
    (edit,) = pad.tools
    model = ScriptedModel([ToolCall.of(edit.name, name="Rumpel"), "noted"])
    step = with_context(call_model(model=model, tools=pad.tools), layers=[pad])
    options = {"layers": [Instructions("Be brief.")], "start": {"thread_id": "t"}}
    assert await backend.run(step, "hi", **options) == "noted"
    first, second = (repr(request) for request in model.requests)
    assert "Be brief." in first
    assert second.count("Rumpel") == 2  # In the call, and on the pad.

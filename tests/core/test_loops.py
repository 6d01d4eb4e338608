import itertools

import anyio
import pytest

from noetic import (
    AgentHarness,
    Refusal,
    State,
    ToolCall,
    Usage,
    Verdict,
    boolean,
    call_model,
    channel,
    decide,
    errors,
    in_parallel,
    loop,
    run_code,
    schedule,
    tool,
    until,
)
from noetic._values.chat import Embeddings
from noetic.testing import ScriptedDecider, ScriptedModel
from tests.support.steps import after, increment, inline, run

pytestmark = pytest.mark.virtual_clock
MAIL = channel("mail", str)


def scripted(*outcomes):
    remaining, inputs = list(outcomes), []

    async def body(value):
        inputs.append(value)
        await anyio.sleep(1)
        if isinstance(outcome := remaining.pop(0), Exception):
            raise outcome
        return outcome

    return run_code(body), inputs


async def is_c(text):
    return text == "c"


@pytest.mark.parametrize(
    ("test", "last"),
    [
        (until.max_steps(2), "ab"),
        (until.max_duration(3), "b"),
        (until.output_contains("b"), "ab"),
        (until.output_equals("b"), "b"),
        (until.verified(is_c), "c"),
        (until.converged(), "c"),
        (until.no_tool_calls(), "a"),
        (lambda snapshot: snapshot.history == ("a", "ab", "b"), "b"),
        (until.never() | until.output_equals("ab") | until.max_steps(4), "ab"),
        (until.output_contains("b") & until.max_steps(3), "b"),
        (
            until.all_of(
                until.max_steps(2), until.any_of(lambda s: s.text == "a", until.verified(is_c))
            ),
            "c",
        ),
    ],
)
async def test_each_predicate_stops_where_it_says(test, last):
    body, _ = scripted("a", "ab", "b", "c", "c", "d")
    assert await run(loop(body, until=test)) == last


async def test_convergence_by_embedding_does_not_leak_between_runs():
    class Lengths:
        name = "lengths"

        async def embed(self, texts, call):
            return Embeddings(
                vectors=[[10.0, len(text) * 9] for text in texts], usage=Usage(calls=1)
            )

    test = until.converged(0.999, model=Lengths())
    for _ in range(2):
        body, inputs = scripted("a", "long one", "long two", "unreached")
        assert await run(loop(body, until=test)) == "long two"
        assert len(inputs) == 3


async def test_cost_and_tool_calls_end_a_loop_of_model_steps():
    ping = call_model(tools=[tool(increment)])
    model = ScriptedModel([ToolCall.of("increment", input=1), "used one", "used none"], cost=0.25)
    assert (
        await AgentHarness(model=model).run(loop(ping, until=until.no_tool_calls()), "go")
        == "used none"
    )
    model = ScriptedModel(["1", "2", "3"], cost=0.25)
    assert await AgentHarness(model=model).run(loop(ping, until=until.max_cost(0.5)), "go") == "2"


async def test_a_decide_step_is_asked_afresh_and_a_refusal_goes_on():
    judge = ScriptedDecider([{"done": False}, {"done": Refusal("?")}, {"done": True}])
    body, inputs = scripted("same", "same", "same", "unreached")
    test = decide({"done": boolean("Done?")}, model=judge) | until.max_steps(9)
    await run(loop(body, until=test))
    assert (len(inputs), [request.input for request in judge.requests]) == (3, ["same"] * 3)


async def test_feedback_survives_combining_and_reaches_prepare_next():
    async def verify(text):
        return Verdict(text == "b", feedback=f"not {text}")

    body, inputs = scripted("a", "b")
    test = until.verified(verify) | (lambda snapshot: Verdict(False, feedback="hurry"))
    await run(
        loop(body, until=test, prepare_next=lambda output, verdict, ctx: verdict.feedback), ""
    )
    assert inputs == ["", "not a\nhurry"]
    assert (
        await run(loop(increment, until=until.max_steps(2), prepare_next=lambda n: n * 10), 0) == 11
    )


async def test_a_runaway_loop_stops_at_its_limit_and_can_be_cancelled():
    with pytest.raises(errors.LimitExceeded, match=r"/loop#0: .*max_iterations \(1000\)"):
        await run(loop(increment, until=until.never()), 0)
    endless = loop(increment, until=until.never(), max_iterations=None)
    assert await run(in_parallel([endless, after(0, "won")], mode="race"), 0) == "won"


@pytest.mark.parametrize("test", [lambda snapshot: 1 / 0, lambda snapshot: None])
async def test_a_broken_until_fails_the_loop(test):
    with pytest.raises(errors.StepError, match="/loop#0: "):
        await run(loop(increment, until=test, on_error="retry"), 0)


async def test_on_error_retries_skips_or_aborts():
    body, inputs = scripted(1, OSError(), 2)
    assert await run(loop(body, until=until.max_steps(2), on_error=lambda error: "retry"), 0) == 2
    assert inputs == [0, 1, 1]
    body, inputs = scripted(OSError(), 1, OSError())
    assert await run(loop(body, until=until.max_duration(3), on_error="skip"), 0) == 1
    body, _ = scripted(OSError(), OSError(), 1)
    with pytest.raises(errors.LimitExceeded) as caught:
        await run(loop(body, until=until.max_steps(1), on_error="retry", max_iterations=2))
    assert isinstance(caught.value.__cause__.__cause__, OSError)
    with pytest.raises(errors.StepError):
        await run(loop(after(0, OSError()), until=until.never(), on_error=lambda e, ctx: "abort"))


async def test_mail_keeps_a_parked_loop_going():
    body = inline(lambda _, ctx: [(item.role, item.text) for item in ctx.items])
    parked = loop(body, until=until.max_steps(1), inbox=MAIL, park_timeout=5)
    writer = [after(3, None), inline(lambda _, ctx: ctx.send(MAIL, "more"))]
    assert (await run(in_parallel([parked, writer])))[0] == [("developer", "more")]
    assert anyio.current_time() == 8


async def test_a_schedule_paces_wakes_keeps_state_and_outlives_errors():
    rounds, seen = State("rounds", int, default=0), []

    async def body(value, ctx):
        seen.append((anyio.current_time(), value, ctx.get(rounds), await ctx.try_recv(MAIL)))
        ctx.set(rounds, ctx.get(rounds) + 1)
        await anyio.sleep(1)
        raise OSError

    waker = [after(15, None), inline(lambda _, ctx: ctx.send(MAIL, "wake")), after(13, "over")]
    ticking = schedule(run_code(body), interval=10, wake_on=MAIL)
    assert await run(in_parallel([ticking, waker], mode="race"), "x") == "over"
    assert seen == [(0, "x", 0, None), (11, "x", 1, None), (15, "x", 2, "wake"), (26, "x", 3, None)]
    with pytest.raises(errors.StepError):
        await run(schedule(run_code(body), interval=10, on_error="fail"))


async def test_jitter_stays_in_its_bounds():
    times = []
    ticking = schedule(inline(lambda _: times.append(anyio.current_time())), interval=10, jitter=2)
    with pytest.raises(errors.StepTimeout):
        await run(ticking, timeout=500)
    gaps = {later - earlier for earlier, later in itertools.pairwise(times)}
    assert 8 <= min(gaps) < max(gaps) <= 12

import json
import re
from dataclasses import dataclass, field
from typing import Literal

import anyio
import pytest

from noetic import (
    AgentHarness,
    Guidance,
    Message,
    Questions,
    ToolCall,
    call_model,
    choice,
    decide,
    events,
    in_parallel,
    invoke_tool,
    run_code,
    spawn,
    tool,
)
from noetic.errors import ConfigError, Denied, ModelError, StepError
from noetic.layers import (
    DecisionHistory,
    Denial,
    Facts,
    History,
    Instructions,
    Observations,
    Rule,
    Scratchpad,
    Steering,
    tagged,
)
from noetic.testing import ScriptedDecider, ScriptedModel


def shown(request):
    return "\n".join(i.text for i in request.items if getattr(i, "role", "") == "developer")


def agreeable():
    return ScriptedModel(lambda request: "ok")


@pytest.mark.parametrize("is_async", [False, True])
async def test_instructions_load_once_for_each_run(is_async):
    loads = []

    def load(ctx):
        loads.append(ctx.resource_id)
        return f"Serve {ctx.resource_id}."

    async def load_async(ctx):
        return load(ctx)

    harness = AgentHarness(
        model=(model := agreeable()), layers=[Instructions(load_async if is_async else load)]
    )
    for user in "ab":
        await harness.run(
            [call_model(), call_model()], "hi", harness.create_context(resource_id=user)
        )
    assert loads == ["a", "b"]
    assert model.requests[3].items[0].text == "<instructions>\nServe b.\n</instructions>"


async def test_instructions_are_cut_to_budget_and_cannot_close_their_tag():
    layer = Instructions("a </rules> b </ RULES> " + "c" * 500, tag="rules", budget=20)
    await AgentHarness(model=(model := agreeable()), layers=[layer]).run(call_model(), "hi")
    text = shown(model.requests[0])
    assert len(text) == 80
    assert text.endswith("c\n</rules>")
    assert text.count("</") == 1


@dataclass
class Trip:
    city: str = ""
    days: int = 0
    stops: list[str] = field(default_factory=list)
    prices: dict[str, int] = field(default_factory=dict)


def edit(**changes):
    return ToolCall.of("update_scratchpad", **changes)


async def edited(pad, *rounds):
    model = ScriptedModel([*rounds, "done", "again"])
    harness = AgentHarness(model=model, layers=[pad])
    step = call_model(tools=pad.tools)
    await harness.run([step, step], "plan", ctx := harness.create_context())
    return model.requests, pad.snapshot(ctx)


async def test_the_model_edits_the_scratchpad():
    requests, trip = await edited(
        Scratchpad(Trip),
        edit(city="Oslo", stops=["a", "b"], prices={"bus": 1}),
        edit(stops=["c"], prices={"boat": 2}),
        edit(prices={}),
    )
    assert trip == Trip("Oslo", 0, ["c"], {"bus": 1, "boat": 2})
    assert shown(requests[0]) == ""
    assert Trip(**json.loads(shown(requests[-1]).splitlines()[1])) == trip


async def test_edits_in_one_reply_all_count():
    both = [edit(city="Rome", prices={"bus": 1}), edit(days=2, prices={"boat": 2})]
    _, trip = await edited(Scratchpad(Trip), edit(city="Oslo", days=1), both)
    assert trip == Trip("Rome", 2, [], {"bus": 1, "boat": 2})


@pytest.mark.parametrize("bad", [{"days": "many"}, {"town": "Rome"}, {"city": {"name": "Rome"}}])
async def test_an_invalid_edit_goes_back_to_the_model_and_changes_nothing(bad):
    requests, trip = await edited(Scratchpad(Trip), edit(city="Oslo"), edit(stops=["x"], **bad))
    assert trip == Trip("Oslo")
    assert requests[2].items[-1].is_error
    assert next(iter(bad)) in requests[2].items[-1].text


async def test_a_read_only_pad_shows_its_template_and_offers_no_tool():
    requests, _ = await edited(Scratchpad(Trip, template="City?", read_only=True))
    assert (shown(requests[0]), requests[0].tools) == ("<scratchpad>\nCity?\n</scratchpad>", ())


@pytest.mark.parametrize(("scope", "is_shared"), [("thread", False), ("resource", True)])
async def test_who_shares_a_pad_with_children(scope, is_shared):
    pad = Scratchpad(Trip, scope=scope)
    model = ScriptedModel([edit(days=3), "ok"])
    harness = AgentHarness(model=model, layers=[pad])
    pad.update(ctx := harness.create_context(), {"city": "Oslo"})
    await harness.run(spawn(call_model(tools=pad.tools)), "hi", ctx)
    assert ("Oslo" in shown(model.requests[0])) == is_shared
    assert pad.snapshot(ctx) == Trip("Oslo", 3 if is_shared else 0)


def test_a_pad_needs_defaults():
    with pytest.raises(ConfigError, match="default for every field"):
        Scratchpad(Message)


async def test_the_history_window_starts_at_a_user_message():
    items = [Message("system", "rule")]
    items += [Message(role, f"{role[0]}{n}") for n in range(5) for role in ("user", "assistant")]
    harness = AgentHarness(model=(model := agreeable()), layers=[History(4)])
    await harness.run(call_model(), "u5", harness.create_context(items=items))
    assert [item.text for item in model.requests[0].items] == ["u3", "a3", "u4", "a4", "u5"]
    assert model.requests[0].instructions == "rule"


async def test_observations_stand_in_for_what_the_window_dropped():
    def answer(request):
        return '["The user keeps bees."]' if request.output else "ok"

    model = ScriptedModel(answer)
    layers = [History(2), Observations(buffer_threshold=16)]
    harness = AgentHarness(model=model, layers=layers, agent_graph=call_model())
    for message in ("I keep bees.", "They are doing well.", "Hm.", "So?"):
        await harness.execute(message, thread_id="t")
    (observed,) = (request for request in model.requests if request.output)
    assert json.loads(observed.items[0].text) == [
        "user: I keep bees.", "assistant: ok", "user: They are doing well.", "assistant: ok",
    ]  # fmt: skip
    assert [item.text for item in model.requests[-1].items] == [
        "<observations>\n- The user keeps bees.\n</observations>", "Hm.", "ok", "So?",
    ]  # fmt: skip


async def test_an_observer_that_fails_is_reported_and_loses_no_text():
    seen, heard = [], []

    def observer(texts):
        seen.append(texts)
        return "not a list" if len(seen) == 1 else [f"note {n}" for n in range(5)]

    layer = Observations(observer, buffer_threshold=0, max_observations=2)
    harness = AgentHarness(model=agreeable(), layers=[layer], listeners=[heard.append])
    await harness.run([call_model(), call_model()], "hi", ctx := harness.create_context())
    assert seen[1] == ["user: hi", "assistant: ok", "user: ok", "assistant: ok"]
    assert [note.text for note in layer.read(ctx).notes] == ["note 3", "note 4"]
    assert [e.hook for e in heard if isinstance(e, events.LayerFailed)] == ["store"]


async def test_a_long_text_is_distilled_in_pieces_that_a_model_can_take():
    seen = []
    layer = Observations(lambda texts: seen.append("".join(texts)) or [], buffer_threshold=0)
    await AgentHarness(model=agreeable(), layers=[layer]).run(call_model(), "x" * 9000)
    assert max(map(len, seen)) <= 2000
    assert "".join(seen).count("x") == 9000


async def test_facts_are_extracted_and_recalled_by_search_in_another_chat():
    facts = Facts(
        extract=lambda texts: [texts[0].removeprefix("user: ")], buffer_threshold=0, limit=1
    )
    harness = AgentHarness(model=(model := agreeable()), layers=[facts], agent_graph=call_model())
    for message in ("My bees are Carniolan", "My car is red", "My son is six"):
        await harness.execute(message, thread_id="old", resource_id="u")
    await harness.execute("What is my bee?", thread_id="new", resource_id="u")
    stamp = r"\d{4}-\d\d-\d\d \d\d:\d\d UTC"
    expected = rf"<facts>\nThe time is {stamp}\.\n- \[{stamp}\] My bees are Carniolan\n</facts>"
    assert re.fullmatch(expected, shown(model.requests[-1]))


@pytest.mark.parametrize(
    "query", ['"bees', "bees AND NOT (", "bees*'; DROP TABLE texts;--", "蜜蜂"]
)
async def test_the_model_remembers_and_searches_and_operators_are_text(query):
    facts = Facts(show_time=False)
    remember = [ToolCall.of("remember", fact=fact) for fact in ("Keeps bees 养蜜蜂", "Likes tea")]
    model = ScriptedModel([remember, ToolCall.of("search_memory", query=query), "ok"])
    await AgentHarness(model=model, layers=[facts]).run(call_model(tools=facts.tools), "hi")
    assert re.fullmatch(r"- \[.*\] Keeps bees 养蜜蜂", model.requests[-1].items[-1].text)


@pytest.mark.virtual_clock
async def test_a_search_of_ones_own_gets_the_facts_known_by_then():
    async def newest_first(query):
        return query.facts[::-1]

    facts = Facts(search=newest_first)

    @run_code(pure=True)
    async def story(_, ctx):
        for fact in "abc":
            await facts.add(ctx, fact)
            await anyio.sleep(10)
        return await facts.search(ctx, "?", as_of=await ctx.now() - 15)

    assert [fact.text for fact in await AgentHarness().run(story, None)] == ["b", "a"]


class Triage(Questions):
    topic = choice(Literal["billing", "bug"], "What is it about?")


@pytest.mark.parametrize("recall", [True, False])
async def test_decisions_are_recorded_across_paths_and_children(recall):
    layer = DecisionHistory(recall=recall)
    decider = ScriptedDecider(lambda request: {"topic": "bug"})
    harness = AgentHarness(model=(model := agreeable()), decision_model=decider, layers=[layer])
    paths = in_parallel([decide(Triage, id="b"), spawn(decide(Triage, id="c"))])
    await harness.run(
        [decide(Triage, id="a").map(repr), paths, call_model(prompt=lambda _: "go")],
        "hi",
        ctx := harness.create_context(),
    )
    assert sorted(record.step_id for record in layer.read(ctx)) == ["a", "b", "c"]
    latest = layer.latest(ctx, "c")
    assert (latest.model, latest.answers["topic"].value) == ("scripted", "bug")
    assert ("a: topic=bug (1.00)" in shown(model.requests[0])) == recall


@tool
async def pay(amount: int) -> str:
    return "paid"


def limit(proposal):
    amount = proposal.arguments["amount"]
    return Denial("Too much.") if amount > 100 else amount <= 10 or Guidance("Split it.")


async def test_steering_allows_guides_and_denies_calls_and_records_it():
    steering = Steering([Rule(limit, on="tool_call")])
    model = ScriptedModel([[ToolCall.of("pay", amount=n) for n in (5, 50, 500)], "all done"])
    harness = AgentHarness(model=model, layers=[steering])
    async with harness.stream(
        call_model(tools=[pay]), "go", ctx := harness.create_context()
    ) as run:
        deltas = [event.text async for event in run if isinstance(event, events.TextDelta)]
    assert deltas == ["all", " done"]
    assert [item.text for item in model.requests[1].items[-3:]] == [
        "paid",
        "The call of pay was not made. Split it.",
        "The call of pay was denied by steering. Too much.",
    ]
    assert [record.action for record in steering.read(ctx)] == ["allow", "guide", "deny"]


@pytest.mark.parametrize("test", [lambda p: 1 / 0, lambda p: None, lambda p: "allow", lambda p: 1])
async def test_a_rule_that_fails_denies(test):
    harness = AgentHarness(layers=[Steering([Rule(test, on="both", id="odd")])])
    with pytest.raises(Denied, match="The rule odd failed"):
        await harness.run(invoke_tool(pay), {"amount": 1})


async def test_guidance_is_joined_and_a_denial_ends_the_asking():
    guides = [Rule(lambda p, t=text: Guidance(t), on="tool_call") for text in ("One.", "Two.")]
    with pytest.raises(Denied, match=r"One\.\nTwo\."):
        await AgentHarness(layers=[Steering(guides)]).run(invoke_tool(pay), {"amount": 1})
    asked = []
    rules = [*guides, Rule(lambda p: False, on="both"), Rule(asked.append, on="both")]
    with pytest.raises(Denied, match=r"denied by steering\.$"):
        await AgentHarness(layers=[Steering(rules)]).run(invoke_tool(pay), {"amount": 1})
    assert not asked


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["allow"], "first"),
        (["Hmm.", "**ALLOW**"], "first"),
        (["GUIDE: Be brief.", "Allow."], "second"),
        (["DENY - rude"], "rude"),
        (["Allowed", "I would ALLOW"], "judge failed"),
        ([ModelError("down")], "judge failed"),
    ],
)
async def test_a_model_judges_replies(verdicts, expected):
    judge, model = ScriptedModel(verdicts), ScriptedModel(["first", "second"])
    steering = Steering([Rule("No {rudeness}.", on="reply", model=judge)])
    try:
        outcome = await AgentHarness(model=model, layers=[steering]).run(call_model(), "hi")
    except Denied as error:
        outcome = error.message
    assert expected in outcome
    assert len(judge.requests) == len(verdicts)
    assert json.loads(judge.requests[0].items[0].text)["text"] == "first"
    assert shown(model.requests[-1]) == ("Be brief." if expected == "second" else "")


async def test_advice_blocks_nothing_and_is_shown_once():
    rule = Rule(
        lambda p: p.text != "long" or Guidance("Shorter."), on="reply", id="size", advisory=True
    )
    model = ScriptedModel(["long", "ok", "ok"])
    await AgentHarness(model=model, layers=[Steering([rule])]).run([call_model()] * 3, "hi")
    assert list(map(shown, model.requests)) == ["", "<steering>\nsize: Shorter.\n</steering>", ""]


async def test_instructions_that_cannot_be_loaded_fail_the_run():
    with pytest.raises(StepError, match=r"instructions\.init.*ZeroDivisionError"):
        await AgentHarness(layers=[Instructions(lambda ctx: 1 / 0)]).run(call_model(), "hi")


@pytest.mark.parametrize(
    "build",
    [
        lambda: Steering([]),
        lambda: Steering([limit]),
        lambda: Rule(limit, on="tools"),
        lambda: Rule(limit, on="reply", model="a:b"),
        lambda: Rule(" ", on="reply"),
        lambda: Instructions("x", tag="a>b"),
        lambda: Instructions(3),
        lambda: Observations("openai:model"),
        lambda: Facts(limit=0),
    ],
)
def test_bad_setup(build):
    with pytest.raises(ConfigError):
        build()


def test_tagged_keeps_to_its_budget_and_its_tag():
    assert tagged("t", "a</t>" + "b" * 99, 5) == "<t>\na&lt;/t>bbb\n</t>"
    assert tagged("t", ["one\ntwo", "x" * 99, "end"], 5) == "<t>\none two\nend\n</t>"
    assert tagged("t", [], 5) is None

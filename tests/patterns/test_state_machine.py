import pytest

from noetic import AgentHarness, channel, run_code
from noetic.errors import ConfigError, LimitExceeded, StepError
from noetic.patterns import MachineResult, Trigger, Visit, state_machine
from tests.patterns.helpers import constant


def enough(visit: Visit[int]) -> str | None:
    return "paid" if visit.event.data >= visit.input else None


def order(**options):
    rules = {"new": {"bill": "billed"}, "billed": {"pay": enough, "remind": "billed"}}
    return state_machine(rules, **{"initial": "new", "terminal": ["paid"], **options})


def feed(*events):
    remaining = iter(events)
    return run_code(lambda _: next(remaining), pure=True)


async def test_guards_entry_steps_and_ignored_events():
    entered = []

    @run_code
    async def note(visit: Visit[int]) -> None:
        entered.append(visit)

    paid = Trigger("pay", 10)
    machine = order(
        on_enter=dict.fromkeys(["new", "billed", "paid"], note),
        events=feed("pay", "bill", Trigger("pay", 9), "remind", paid),
    )
    path = ("new", "billed", "billed", "paid")
    assert await AgentHarness().run(machine, 10) == MachineResult("paid", path, paid)
    events = [Trigger("start"), Trigger("bill"), Trigger("remind"), paid]
    assert entered == [Visit(state, event, 10) for state, event in zip(path, events, strict=True)]
    assert machine.input_type is int


async def test_an_entry_step_may_give_the_next_event():
    machine = order(on_enter={"new": constant("bill"), "billed": constant(Trigger("pay", 1))})
    assert (await AgentHarness().run(machine, 1)).path == ("new", "billed", "paid")


async def test_a_terminal_initial_state_finishes():
    assert (await AgentHarness().run(order(initial="paid"), 1)).path == ("paid",)


@pytest.mark.virtual_clock
async def test_events_from_an_external_channel():
    events = channel("events", Trigger, external=True)
    async with AgentHarness() as harness:
        handle = harness.detached_spawn(order(events=events), 5)
        for event in (Trigger("bill"), Trigger("pay", 5)):
            await harness.channel_handle(events).send(event)
        assert (await handle).state == "paid"


async def test_by_default_it_asks():
    answers, prompts = iter(["bill", {"name": "pay", "data": 5}]), []

    async def answer(request):
        prompts.append(request.prompt)
        return next(answers)

    assert (await AgentHarness(on_pause=answer).run(order(), 5)).event == Trigger("pay", 5)
    assert "'billed'" in prompts[1]
    assert "['pay', 'remind']" in prompts[1]


@pytest.mark.parametrize(
    ("machine", "error", "complaint"),
    [
        (order(events=constant("noise"), max_events=5), LimitExceeded, "Still in 'new'"),
        (order(events=constant(7)), StepError, "In 'new' the event is 7"),
        (
            state_machine(
                {"a": {"go": lambda _: "ghost"}}, initial="a", terminal="z", events=constant("go")
            ),
            ConfigError,
            "guard of 'go' in 'a' names the unknown state 'ghost'",
        ),
    ],
)
async def test_failures(machine, error, complaint):
    with pytest.raises(error, match=complaint):
        await AgentHarness().run(machine, 1)


@pytest.mark.parametrize(
    ("rules", "options", "complaint"),
    [
        ({"a": {"go": "ghost"}}, {}, "'go' of 'a' names the unknown state 'ghost'"),
        ({"a": {"go": "z"}}, {"initial": "ghost"}, "initial names the unknown state 'ghost'"),
        ({"a": {"go": "z"}}, {"on_enter": {"ghost": constant(None)}}, "unknown state 'ghost'"),
        ({"a": {"go": "z"}}, {"on_enter": {"a": print}}, "not a step"),
        ({"a": {"go": "a"}}, {"terminal": []}, "no terminal state"),
        ({"a": {"go": "z"}, "z": {"go": "a"}}, {}, "'z' is terminal"),
        ({"a": {}}, {}, "'a' has no way out"),
        ({"a": {"go": "z"}}, {"events": ["go"]}, "events of"),
    ],
)
def test_a_bad_machine_is_refused_by_name(rules, options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        state_machine(rules, **{"initial": "a", "terminal": ["z"], **options})

"""Correct programs, one to a function. No checker may find an error, and each must run.

`assert_type` holds in every checker, and `with_plugin` only in mypy with the plugin.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal, Never, assert_type
from typing import assert_type as with_plugin

from noetic import (
    AgentHarness,
    BooleanAnswer,
    ChoiceAnswer,
    Context,
    Fulfilled,
    Refusal,
    Rejected,
    ScoreAnswer,
    Snapshot,
    Step,
    Verdict,
    boolean,
    call_model,
    conditional,
    decide,
    embed,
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
from noetic.patterns import Visit, state_machine

from .desk import (
    Ctx,
    Desk,
    Done,
    HasQueue,
    Job,
    Office,
    Order,
    Refund,
    Size,
    T,
    Triage,
    add_up,
    count,
    desk,
    double,
    either,
    enqueue,
    find,
    first,
    greeting,
    guarded,
    halve,
    hand_over,
    harness,
    is_long,
    measure,
    note,
    numbers,
    office,
    refund,
    reply,
    rush,
    ship,
    show,
    sign,
    split,
    ticket,
    total,
    triage,
    trim,
    visits,
    who,
)


async def the_front_page() -> None:
    route = route_switch(decide(Triage), on=Triage.topic, min_confidence=0.7).cases(
        {"billing": call_model(id="refund", tools=[refund]), "bug": reply}, uncertain=hand_over
    )
    assert_type(route, Step[Desk, str, str])
    with_plugin(await harness.run([trim, route], " hi ", harness.create_context(Desk([]))), str)


async def a_list() -> None:
    with_plugin(await harness.run([trim, count], " hi "), int)


def a_list_from_plain_code() -> None:
    with_plugin(harness.run_sync([trim, count, double, halve, show], " hi "), str)


async def a_streamed_list() -> None:
    async with harness.stream([trim, count], "hi") as run:
        with_plugin(await run.result(), int)


async def a_resumed_list() -> None:
    await harness.run([hand_over, count], "hi", desk, run_id="run")
    with_plugin(await harness.resume([hand_over, count], "run", desk), int)


async def a_detached_list() -> None:
    async with harness:
        with_plugin(await harness.detached_spawn([trim, count], "hi").result(), int)


def a_list_beneath_a_step() -> None:
    @run_code(pure=True)
    async def outer(text: str, ctx: Context[Office]) -> int:
        assert_type(await ctx.run(count, text), int)
        with_plugin(await ctx.run([sign, hand_over, count], text), int)
        return await ctx.run([trim, count], text)

    assert_type(outer, Step[Office, str, int])


async def a_single_step() -> None:
    assert_type(await harness.run(count, "hi"), int)
    assert_type(await harness.run(hand_over, "hi", desk), str)
    assert_type(await harness.run(steps=count, input="hi", ctx=desk, run_id="one"), int)


def a_list_of_one() -> None:
    with_plugin(harness.run_sync([count], "hi"), int)


def a_subclass_into_its_base() -> None:
    assert_type(rush >> ship, Step[object, str, str])
    with_plugin(spawn([rush, ship]), Step[object, str, str])


def a_value_into_a_protocol() -> None:
    assert_type(split >> measure, Step[object, str, int])


def a_value_into_a_union() -> None:
    with_plugin(spawn([count, either]), Step[object, str, bool])


def an_int_into_a_float() -> None:
    assert_type(count >> halve, Step[object, str, float])


def an_input_that_needs_its_expected_type() -> None:
    @run_code
    def mean(values: list[float]) -> float:
        return sum(values) / max(len(values), 1)

    @run_code
    def read(given: Refund) -> int:
        return given["order"]

    @run_code
    def pick(side: Literal["left", "right"]) -> str:
        return side

    with_plugin(harness.run_sync([mean, show], [1, 2]), str)
    with_plugin(harness.run_sync([mean, show], []), str)
    with_plugin(harness.run_sync([read, double], {"order": 1}), int)
    with_plugin(harness.run_sync([pick, count], "left"), int)


def a_lambda_in_a_list() -> None:
    with_plugin(harness.run_sync([trim, run_code(lambda text: text.split())], "hi"), list[str])


def a_lambda_first_in_a_list() -> None:
    with_plugin(harness.run_sync([run_code(lambda n: n + 1), double], 1), int)


def a_lambda_alone() -> None:
    with_plugin(harness.run_sync(run_code(lambda n: n + 1), 1), int)


def a_lambda_in_a_nested_list() -> None:
    steps = spawn([split, for_each([run_code(lambda word: word.upper()), count])])
    with_plugin(steps, Step[object, str, list[int]])


def a_lambda_with_no_known_input() -> None:
    with_plugin(spawn([run_code(lambda text: text.strip()), count]), Step[object, Any, int])


def a_lambda_that_reads_the_context() -> None:
    harness.run_sync([trim, run_code(lambda text, ctx: ctx.context.queue)], "hi", desk)


def a_lambda_after_an_arrow() -> None:
    with_plugin(trim >> run_code(lambda text: text.split()), Step[object, str, list[str]])


def a_generic_function() -> None:
    with_plugin(spawn([split, run_code(first), count]), Step[object, str, int])


def a_partial_and_a_method() -> None:
    def pad(text: str, width: int) -> str:
        return text.ljust(width)

    steps = run_code(partial(pad, width=3)) >> run_code("a b".count) >> double
    with_plugin(harness.run_sync(steps, "a"), int)


def a_mapped_step() -> None:
    assert_type(count.map(lambda n: n > 2), Step[object, str, bool])


def an_arrow_gains_a_context() -> None:
    assert_type(trim >> hand_over >> count, Step[Desk, str, int])


def an_arrow_keeps_the_stricter_context() -> None:
    with_plugin(enqueue >> hand_over, Step[Desk, str, str])
    assert_type(hand_over >> enqueue, Step[Desk, str, str])


def an_arrow_combines_protocols() -> None:
    assert_type(harness.run_sync(enqueue >> sign >> count, "hi", office), int)


def a_list_combines_protocols() -> None:
    with_plugin(harness.run_sync([enqueue, sign, count], "hi", office), int)


def combined_protocols_travel_in_a_variable() -> None:
    both = spawn([enqueue, sign])
    with_plugin(harness.run_sync([trim, spawn(both), count], "hi", office), int)
    with_plugin(harness.run_sync(both.map(len), "hi", office), int)


def annotated_steps() -> None:
    plain: Step[Desk, str, str] = trim
    listed: Step[Desk, str, str] = spawn([trim, hand_over])
    both: Step[Office, str, int] = enqueue >> sign >> count
    assert_type(harness.run_sync(plain >> listed >> both, "hi", office), int)


def an_annotation_wider_than_the_paths() -> None:
    wide: Step[object, str, list[int | str]] = in_parallel([count, count])
    assert_type(harness.run_sync(wide, "hi"), list[int | str])


def an_annotation_types_a_lambda() -> None:
    step: Step[object, str, int] = spawn([run_code(lambda text: text.upper()), count])
    harness.run_sync(step, "hi")


def a_context_discharged() -> None:
    assert_type(with_context(hand_over, context=Desk()), Step[object, str, str])
    with_plugin(harness.run_sync(with_context([enqueue, sign], context=Office()), "hi"), str)


def a_context_made_in_place() -> None:
    with_plugin(harness.run_sync([enqueue, count], "hi", harness.create_context(Office())), int)


def a_context_that_nobody_needs() -> None:
    with_plugin(harness.run_sync([trim, count], "hi", harness.create_context()), int)


def a_spawn() -> None:
    assert_type(spawn(hand_over, timeout=3), Step[Desk, str, str])


def a_schedule() -> None:
    assert_type(schedule(count, interval=1), Step[object, str, Never])
    with_plugin(schedule([hand_over, count], interval=1), Step[Desk, str, Never])


def parallel_paths() -> None:
    assert_type(in_parallel([count, count]), Step[object, str, list[int]])


def parallel_paths_of_two_types() -> None:
    with_plugin(in_parallel([count, [trim, show]]), Step[object, str, list[int | str]])


def parallel_paths_take_the_strictest_input() -> None:
    with_plugin(in_parallel([show, trim]), Step[object, str, list[str]])


def parallel_paths_with_different_contexts() -> None:
    with_plugin(in_parallel([trim, hand_over, enqueue]), Step[Desk, str, list[str]])
    with_plugin(harness.run_sync(in_parallel([enqueue, sign]), "hi", office), list[str])


def parallel_paths_with_different_protocols_as_inputs() -> None:
    @run_code
    def listed(values: Iterable[str]) -> int:
        return len(list(values))

    with_plugin(harness.run_sync(in_parallel([measure, listed]), ["a"]), list[int])


def a_tuple_of_paths() -> None:
    assert_type(in_parallel((count, trim)), Step[object, str, tuple[int, str]])
    assert_type(in_parallel((count, hand_over, split)), Step[Desk, str, tuple[int, str, list[str]]])


def a_tuple_of_lists() -> None:
    with_plugin(
        harness.run_sync(in_parallel(([sign, count], enqueue)), "hi", office), tuple[int, str]
    )


def a_race() -> None:
    assert_type(in_parallel([count, count], mode="race"), Step[object, str, int])


def settled_paths() -> None:
    assert_type(
        in_parallel([count], mode="settle"), Step[object, str, list[Fulfilled[int] | Rejected]]
    )


def a_merge() -> None:
    assert_type(in_parallel([count, count], merge=add_up), Step[object, str, int])


def an_async_merge_with_a_context() -> None:
    async def merge(results: tuple[int, str], ctx: Context[Desk]) -> float:
        return results[0] / 2

    with_plugin(in_parallel((count, trim), merge=merge), Step[Desk, str, float])


def a_lambda_as_merge() -> None:
    step = in_parallel((count, trim), merge=lambda pair: pair[1] * pair[0])
    with_plugin(step, Step[object, str, str])


def an_overloaded_function_as_merge() -> None:
    with_plugin(in_parallel([count, count], merge=sum), Step[object, str, int])
    with_plugin(in_parallel([trim, trim], merge=" ".join), Step[object, str, str])


def a_merge_of_a_union() -> None:
    def merge(results: Sequence[int | str]) -> bool:
        return all(results)

    with_plugin(in_parallel([count, trim], merge=merge), Step[object, str, bool])


def paths_from_a_function() -> None:
    def paths(text: str) -> list[Step[object, str, int]]:
        return [count for _ in text]

    assert_type(in_parallel(paths), Step[object, str, list[int]])


def paths_from_a_lambda() -> None:
    with_plugin(harness.run_sync(in_parallel(lambda text: [count, [trim, count]]), "hi"), list[int])


def paths_from_a_comprehension() -> None:
    with_plugin(in_parallel([count for _ in range(3)]), Step[object, str, list[int]])


def starred_paths() -> None:
    more = [count, count]
    with_plugin(in_parallel([count, *more]), Step[object, str, list[int]])


def each_of_many() -> None:
    assert_type(for_each(count), Step[object, Iterable[str], list[int]])
    with_plugin(harness.run_sync([split, for_each([trim, count]), total], "a b"), int)


def a_route_gives_the_union_of_its_cases() -> None:
    route = route_switch(triage, on=Triage.topic).cases(
        {"billing": count, "bug": [trim, show]}, uncertain=trim
    )
    with_plugin(route, Step[object, str, int | str])
    with_plugin(spawn([route, either]), Step[object, str, bool])


def a_route_with_a_default() -> None:
    route = route_switch(triage, on=Triage.topic).cases({"bug": trim}, default=reply)
    assert_type(route, Step[object, str, str])


def a_route_on_a_boolean() -> None:
    route_switch(triage, on=Triage.urgent).cases({True: trim, False: reply}, uncertain=trim)


def a_route_on_an_enum() -> None:
    route_switch(triage, on=Triage.size).cases({Size.SMALL: trim, Size.LARGE: trim}, uncertain=trim)


def a_route_on_a_score() -> None:
    route_switch(triage, on=Triage.mood).cases({"calm": trim, "furious": trim}, uncertain=trim)


def a_route_on_a_name() -> None:
    route_switch(triage, on="topic").cases({"billing": trim, "bug": trim}, uncertain=trim)
    route_switch(decide({"ok": boolean("Is it?")}), on="ok").cases({True: trim}, default=trim)


def a_route_on_a_function() -> None:
    switch = route_switch(
        triage, on=lambda answers: "now" if answers.require_all().urgent.value else "later"
    )
    with_plugin(switch.cases({"now": count}, default=count), Step[object, str, int])


def a_route_on_an_inherited_question() -> None:
    class More(Triage):
        spam = boolean("It is spam.")

    route_switch(decide(More), on=Triage.urgent).cases({True: trim}, default=trim)


def a_route_whose_cases_need_different_contexts() -> None:
    route = route_switch(triage, on=Triage.topic).cases(
        {"billing": enqueue, "bug": sign}, uncertain=trim
    )
    with_plugin(harness.run_sync(route, "hi", office), str)


def a_route_whose_decision_needs_a_context() -> None:
    switch = route_switch(decide(Triage, context=greeting), on=Triage.urgent)
    with_plugin(harness.run_sync(switch.cases({True: enqueue}, default=trim), "hi", office), str)


def cases_in_a_variable() -> None:
    cases: dict[Literal["billing", "bug"], Step[Desk, str, str]] = {"billing": trim, "bug": trim}
    assert_type(
        route_switch(triage, on=Triage.topic).cases(cases, uncertain=trim), Step[Desk, str, str]
    )


def clauses() -> None:
    assert_type(conditional(when(is_long, count), otherwise(count)), Step[object, str, int])


def clauses_with_no_otherwise() -> None:
    assert_type(conditional(when(is_long, count)), Step[object, str, str | int])


def clauses_with_lists_and_contexts() -> None:
    step = conditional(when(is_long, [enqueue, count]), otherwise(sign))
    with_plugin(harness.run_sync(step, "hi", office), int | str)


def a_lambda_as_test() -> None:
    maybe = conditional(when(lambda text: text.startswith("?"), reply))
    harness.run_sync([trim, maybe, count], "hi")


def an_input_passes_through_as_it_came() -> None:
    steps = spawn([trim, conditional(when(lambda text: "?" in text, reply)), count])
    with_plugin(steps, Step[object, str, int])


def a_route_function() -> None:
    def pick(text: str) -> Step[object, str, int] | None:
        return count if text else None

    assert_type(conditional(pick), Step[object, str, str | int])


def a_route_lambda() -> None:
    step = spawn([trim, conditional(lambda text: [trim, count] if text else None)])
    with_plugin(step, Step[object, str, str | int])


def a_loop() -> None:
    assert_type(loop(double, until=until.max_steps(3)), Step[object, int, int])
    with_plugin(loop([count, show], until=until.max_steps(3)), Step[object, str, str])


def a_loop_of_a_model() -> None:
    assert_type(loop(reply, until=decide(Done)), Step[object, object, str])


def a_loop_with_prepare_next() -> None:
    def again(length: int, verdict: Verdict) -> str:
        return "x" * length

    assert_type(loop(count, until=until.max_steps(2), prepare_next=again), Step[object, str, int])


def a_loop_with_lambdas() -> None:
    step = loop([trim, count], until=lambda s: s.output > 3, prepare_next=lambda n: "x" * (n + 1))
    with_plugin(step, Step[object, str, int])


def a_loop_whose_lambda_widens_its_input() -> None:
    harness.run_sync(loop(run_code(lambda n: n / 2), until=until.max_steps(2)), 8)


def combined_tests() -> None:
    def is_big(snapshot: Snapshot[int]) -> bool:
        return snapshot.output > 9

    loop(double, until=until.max_steps(3) | is_big)
    loop(double, until=until.max_steps(3) | (lambda s: s.output > 9))
    loop(double, until=until.custom(lambda s: s.output > 9) & until.max_duration(1))
    loop(double, until=until.any_of(until.max_steps(3), is_big, lambda s: s.output < 0))
    loop(trim, until=until.verified(is_long) | until.verified(lambda text: text.isupper()))


def a_test_with_a_context() -> None:
    def is_full(snapshot: Snapshot[str], ctx: Context[Desk]) -> bool:
        return len(ctx.context.queue) > 2

    loop(hand_over, until=is_full)


def a_model_with_an_output_type() -> None:
    assert_type(call_model(output=Order) >> ship, Step[object, object, str])
    assert_type(call_model(output=list[int]), Step[object, object, list[int]])
    assert_type(call_model(output=int | None), Step[object, object, int | None])


def a_model_with_a_prompt() -> None:
    def prompt(order: Order, ctx: Context[Desk]) -> str:
        return f"Order {order.order}"

    assert_type(call_model(prompt=prompt), Step[Desk, Order, str])


def a_model_with_lambdas() -> None:
    step = call_model(prompt=lambda order: order.order, instructions=lambda ctx: ctx.context.user)
    with_plugin(harness.run_sync([rush, step], "hi", office), str)


def a_model_with_tools_that_need_contexts() -> None:
    with_plugin(call_model(tools=[refund, hand_over]), Step[Desk, object, str])
    with_plugin(harness.run_sync(call_model(tools=[note, who]), "hi", office), str)


def a_model_with_no_tools() -> None:
    with_plugin(call_model(tools=[]), Step[object, object, str])
    with_plugin(
        call_model(tools=lambda ctx: [refund] if ctx.items else []).map(len),
        Step[object, object, int],
    )


def a_decision_that_reads_the_context() -> None:
    harness.run_sync(decide(Triage, context=lambda ctx: ctx.context.queue), "hi", desk)


def a_tool_whose_context_is_not_first() -> None:
    assert_type(call_model(tools=[note]), Step[HasQueue, object, str])


def a_list_as_a_tool() -> None:
    with_plugin(call_model(tools=[tool([hand_over, count], name="file")]), Step[Desk, object, str])


def a_tool_invoked_with_args() -> None:
    assert_type(harness.run_sync(invoke_tool(refund, args={"order": 1}), None), bool)


def a_tool_invoked_with_its_input() -> None:
    with_plugin(harness.run_sync([rush, invoke_tool(refund, args={"reason": "late"})], "hi"), bool)
    assert_type(harness.run_sync(invoke_tool(refund), {"order": 1}), bool)
    assert_type(harness.run_sync(invoke_tool(refund), Refund(order=1)), bool)


def a_tool_whose_args_replace_a_field() -> None:
    step: Step[object, str, bool] = ticket >> invoke_tool(refund, args={"order": 1})
    harness.run_sync(step, "hi")


def answers_once_refusal_is_ruled_out() -> None:
    answers = harness.run_sync(triage, "hi")
    assert_type(answers.topic, ChoiceAnswer[Literal["billing", "bug"]] | Refusal)
    if not isinstance(answers.size, Refusal):
        assert_type(answers.size.value, Size)


def all_answers_or_an_error() -> None:
    answered = harness.run_sync(triage, "hi").require_all()
    assert_type(answered[Triage.topic].value, Literal["billing", "bug"])
    with_plugin(answered.urgent, BooleanAnswer)
    with_plugin(answered.mood, ScoreAnswer[Literal["calm", "furious"]])


def state_and_channels() -> None:
    @run_code
    async def visit(text: str, ctx: Context) -> int:
        ctx.set(visits, ctx.get(visits) + 1)
        await ctx.send(numbers, len(text))
        return assert_type(await ctx.recv(numbers), int)


def an_embedding() -> None:
    assert_type(split >> embed("local"), Step[object, str, list[list[float]]])


def a_builder_of_the_users_own() -> None:
    assert_type(guarded(count), Step[object, str, int])
    step: Step[Desk, str, int] = guarded([hand_over, count])
    with_plugin(harness.run_sync([step, double], "hi", desk), int)


def a_list_in_a_variable() -> None:
    steps: list[Step[Any, Any, Any]] = [trim, count]

    async def run() -> int:
        return await harness.run(steps, "hi")


def a_starred_list() -> None:
    middle = [trim, trim]
    with_plugin(harness.run_sync([trim, *middle, count], "hi"), int)


def a_comprehension_and_a_tuple() -> None:
    harness.run_sync([trim for _ in range(3)], "hi")
    harness.run_sync((trim, count), "hi")


def a_choice_between_steps_and_lists() -> None:
    fast = bool(harness.name)
    with_plugin(harness.run_sync([trim if fast else reply, count], "hi"), int)
    harness.run_sync([trim] if fast else [trim, reply], "hi")


def options_from_a_mapping() -> None:
    options: dict[str, Any] = {"id": "one"}
    clauses = [when(is_long, trim)]
    spawn([trim, count], **options)
    conditional(*clauses, otherwise([trim, reply]))


def a_step_of_unknown_type() -> None:
    unknown: Any = trim
    with_plugin(harness.run_sync([count.map(str), unknown, count], "hi"), int)
    harness.run_sync(unknown, "hi")


def a_subclass_of_the_harness() -> None:
    class Mine(AgentHarness):
        pass

    with_plugin(Mine().run_sync([trim, count], "hi"), int)


def builders_nested_deeply() -> None:
    step = spawn(
        [split, for_each([trim, in_parallel([[spawn([trim, count]), double]], mode="race")]), total]
    )
    with_plugin(step, Step[object, str, int])


async def a_list_whose_output_is_returned() -> None:
    async def later() -> int:
        return await harness.run([trim, count], "hi")

    def now() -> int:
        length: int = harness.run_sync([hand_over, count], "hi", desk)
        return length


def a_lambda_in_a_variable() -> None:
    increase = run_code(lambda n: n + 1)
    read = run_code(lambda text, ctx: ctx.context.queue + text.split())
    harness.run_sync(increase >> show >> read, 1, desk)


def a_lambda_that_merges_lists() -> None:
    step = in_parallel(
        [[trim, count], [split, measure]], merge=lambda counts: counts[0] + counts[1]
    )
    with_plugin(step, Step[object, str, int])


def a_lambda_as_test_of_a_list() -> None:
    with_plugin(
        conditional(when(lambda text: text.isupper(), [trim, count])), Step[object, str, str | int]
    )


def a_lambda_as_test_of_a_step() -> None:
    assert_type(conditional(when(lambda text: text.isupper(), count)), Step[object, str, str | int])


def a_lambda_that_picks_a_step() -> None:
    harness.run_sync(conditional(lambda text: trim if text.isupper() else reply), "hi")
    harness.run_sync(conditional(lambda text: reply if text.isupper() else None), "hi")
    harness.run_sync(in_parallel(lambda text: [reply] * len(text.split())), "hi")
    harness.run_sync(in_parallel(lambda text: [count for _ in text.split()]), "hi")


def callbacks_that_need_more_than_their_steps() -> None:
    def is_busy(text: str, ctx: Context[Desk]) -> bool:
        return bool(ctx.context.queue)

    def again(length: int, verdict: Verdict, ctx: Context[Desk]) -> str:
        return ctx.context.queue[length]

    with_plugin(conditional(when(is_busy, trim)), Step[Desk, str, str])
    with_plugin(loop(count, until=until.max_steps(1), prepare_next=again), Step[Desk, str, int])


def a_loop_of_a_step_with_a_lambda() -> None:
    assert_type(loop(double, until=lambda s: s.output > 9), Step[object, int, int])


def a_model_with_a_prompt_of_the_input_alone() -> None:
    assert_type(call_model(prompt=is_long), Step[object, str, str])
    assert_type(call_model(prompt="Sum up: {input}", tools=[refund]), Step[object, object, str])


def a_mode_in_a_variable() -> None:
    def build(mode: Literal["all", "race"]) -> None:
        in_parallel([count, count], mode=mode)
        for_each([trim, count], mode=mode)


def a_context_that_may_be_absent() -> None:
    async def go(ctx: Context[Desk] | None) -> int:
        return await harness.run(trim >> count, "hi", ctx)


def a_generic_builder() -> None:
    def twice(step: Step[Ctx, T, T]) -> Step[Ctx, T, T]:
        return spawn([step, step])

    def both(step: Step[Ctx, str, T]) -> Step[Ctx, str, tuple[T, int]]:
        return in_parallel(([trim, step], count))

    assert_type(twice(hand_over), Step[Desk, str, str])


def a_graph_for_the_harness() -> None:
    AgentHarness(agent_graph=[trim, reply])


def a_class_that_holds_steps() -> None:
    with_plugin(Job([trim, count]), Job[int])


def a_step_that_never_ends() -> None:
    with_plugin(
        in_parallel([schedule(trim, interval=1), count], mode="race"), Step[object, str, int]
    )


def a_function_of_no_result() -> None:
    seen: list[str] = []
    with_plugin(spawn([trim, run_code(seen.append)]), Step[object, str, None])
    with_plugin(spawn([trim, run_code(lambda text: seen.append(text))]), Step[object, str, None])


def classes_and_builtins_as_functions() -> None:
    with_plugin(
        spawn([count, run_code(Order), ship, run_code(str.upper), run_code(len)]),
        Step[object, str, int],
    )


def an_async_lambda() -> None:
    async def fetch(text: str, times: int) -> int:
        return len(text) * times

    with_plugin(harness.run_sync([trim, run_code(lambda text: fetch(text, 2)), double], "a"), int)


def a_mapped_lambda_in_a_list() -> None:
    with_plugin(spawn([trim, count.map(lambda n: [n]), total]), Step[object, str, int])


def a_route_lambda_that_narrows() -> None:
    route = conditional(
        lambda value: [run_code(lambda _: value.upper()), count] if isinstance(value, str) else None
    )
    harness.run_sync([find, route], "hi")


def clauses_that_narrow() -> None:
    step = conditional(when(lambda value: isinstance(value, str), show), otherwise(either))
    harness.run_sync(step, 1)


def an_input_with_an_await() -> None:
    async def go() -> None:
        with_plugin(await harness.run([double], await harness.run([trim, count], "hi")), int)


def a_nested_display_beside_steps() -> None:
    def is_paid(visit: Visit[int]) -> str | None:
        return "paid" if visit.input else None

    state_machine(
        {"new": {"sent": "open"}, "open": {"pay": is_paid, "drop": "paid"}},
        initial="new",
        terminal=["paid"],
    )

"""Wrong programs, one to a function, whose name starts with the kind of mistake.

A `# wrong:` comment stands above the one line that the plugin must report, with words that the
report must have.
"""

from noetic import (
    AgentHarness,
    Context,
    Step,
    accept,
    call_model,
    conditional,
    for_each,
    in_parallel,
    invoke_tool,
    loop,
    otherwise,
    review,
    route_switch,
    run_code,
    schedule,
    spawn,
    tool,
    until,
    when,
    with_context,
)

from .desk import (
    Desk,
    Job,
    Other,
    Size,
    Triage,
    add_up,
    count,
    desk,
    double,
    enqueue,
    find,
    greeting,
    guarded,
    halve,
    hand_over,
    harness,
    is_long,
    measure,
    note,
    numbers,
    refund,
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
)


async def link__in_run() -> None:
    # wrong: Step "count" gives "int", but step "trim" takes "str"
    await harness.run([count, trim], "hi")


def link__in_the_middle() -> None:
    harness.run_sync(
        [
            trim,
            count,
            # wrong: Step "count" gives "int", but step "split" takes "str"
            split,
            measure,
        ],
        "hi",
    )


async def link__in_stream() -> None:
    # wrong: Step "halve" gives "float", but step "double" takes "int"
    async with harness.stream([halve, double], 1):
        pass


async def link__in_resume() -> None:
    # wrong: "count" gives "int"
    await harness.resume([count, trim], "run")


async def link__in_detached_spawn() -> None:
    async with harness:
        # wrong: "count" gives "int"
        harness.detached_spawn([count, trim], "hi")


def link__beneath_a_step() -> None:
    async def outer(text: str, ctx: Context) -> None:
        # wrong: "count" gives "int"
        await ctx.run([count, trim], text)


def link__in_spawn() -> None:
    # wrong: Step "rush" gives "RushOrder", but step "trim" takes "str"
    spawn([rush, trim])


def link__in_a_parallel_path() -> None:
    # wrong: "count" gives "int"
    in_parallel([trim, [count, trim]])


def link__in_a_case() -> None:
    # wrong: "count" gives "int"
    route_switch(triage, on=Triage.topic).cases({"bug": [count, trim]}, default=trim)


def link__in_a_clause() -> None:
    # wrong: "count" gives "int"
    conditional(when(is_long, trim), otherwise([count, trim]))


def link__in_a_route_lambda() -> None:
    # wrong: "count" gives "int"
    conditional(lambda text: [count, trim] if text else None)


def link__in_a_schedule() -> None:
    # wrong: "count" gives "int"
    schedule([count, trim], interval=1)


def link__in_a_tool() -> None:
    # wrong: "count" gives "int"
    tool([count, trim], name="both")


def link__in_a_builder_of_the_users_own() -> None:
    # wrong: "count" gives "int"
    guarded([count, trim])


def link__in_a_class_of_the_users_own() -> None:
    # wrong: "count" gives "int"
    Job([count, trim])


def link__in_the_graph_of_a_harness() -> None:
    # wrong: "count" gives "int"
    AgentHarness(agent_graph=[count, trim])


def link__in_a_review() -> None:
    # wrong: "count" gives "int"
    review([count, trim], question="Good?", accept=accept.equals("yes"))


def link__deep_down() -> None:
    # wrong: "count" gives "int"
    for_each(with_context([trim, loop([count, trim], until=until.never())], context=Desk()))


def link__into_a_nested_builder() -> None:
    # wrong: Step "count" gives "int", but step "trim" takes "str"
    spawn([count, spawn([trim, show])])


def link__from_an_optional() -> None:
    # wrong: Step "find" gives "str | None", but step "trim" takes "str"
    spawn([find, trim])


def link__of_the_wrong_items() -> None:
    # wrong: Step "split" gives "list[str]", but step "total" takes "Sequence[int]"
    spawn([split, total])


def link__from_a_model() -> None:
    # wrong: Step "draft" gives "str", but step "ship" takes "Order"
    spawn([call_model(id="draft"), ship])


def link__from_a_lambda() -> None:
    # wrong: gives "int", but step "trim" takes "str"
    spawn([trim, run_code(lambda text: len(text)), trim])


def link__into_a_lambda() -> None:
    # wrong: "int" has no attribute "upper"
    spawn([count, run_code(lambda text: text.upper())])


def link__into_a_function() -> None:
    # wrong: Step "count" gives "int", but step "run_code(is_long)" takes "str"
    spawn([count, run_code(is_long)])


def link__from_one_case_of_a_route() -> None:
    route = route_switch(triage, on=Triage.topic).cases({"bug": count}, default=trim)
    # wrong: Step "route" gives "int | str", but step "double" takes "int"
    spawn([route, double])


def link__from_an_input_that_passes_through() -> None:
    # wrong: gives "str | int", but step "double" takes "int"
    spawn([conditional(when(is_long, count)), double])


def link__after_a_starred_item() -> None:
    more = [trim]
    # wrong: "count" gives "int"
    spawn([*more, count, trim])


def arrow__at_once() -> None:
    # wrong: Step "count" gives "int", but step "trim" takes "str"
    _ = count >> trim


def arrow__later() -> None:
    # wrong: Step "count" gives "int", but step "hand_over" takes "str"
    _ = trim >> enqueue >> count >> hand_over


def arrow__between_classes() -> None:
    # wrong: Step "ticket" gives "Ticket", but step "ship" takes "Order"
    _ = ticket >> ship


def input__of_a_step() -> None:
    # wrong: "input" is "int", but step "trim" takes "str"
    harness.run_sync(trim, 1)


async def input__of_a_list() -> None:
    # wrong: "input" is "int", but step "trim" takes "str"
    await harness.run([trim, count], 1)


def input__of_for_each() -> None:
    # wrong: "input" is "list[int]"
    harness.run_sync(for_each(trim), [1])


def input__beneath_a_step() -> None:
    async def outer(text: str, ctx: Context) -> None:
        # wrong: is "str", but step "double" takes "int"
        await ctx.run([double, show], text)


def input__of_a_builder_of_the_users_own() -> None:
    # wrong: "guarded" gives "str", but step "double" takes "int"
    guarded([double, show])


def output__of_a_step() -> None:
    # wrong: "int" has no attribute "upper"
    harness.run_sync(count, "hi").upper()


def output__of_a_list() -> None:
    # wrong: "int" has no attribute "upper"
    harness.run_sync([trim, count], "hi").upper()


def output__against_an_annotation() -> None:
    # wrong: Incompatible types in assignment
    _: Step[object, str, str] = spawn([trim, count])


def context__missing_for_a_step() -> None:
    # wrong: Step "hand_over" needs the context "Desk", but none is given
    harness.run_sync(hand_over, "hi")


def context__missing_for_a_list() -> None:
    # wrong: Step "hand_over" needs the context "Desk", but none is given
    harness.run_sync([trim, spawn([trim, hand_over])], "hi")


def context__that_is_empty() -> None:
    # wrong: Step "hand_over" needs the context "Desk", but none is given
    harness.run_sync([hand_over], "hi", harness.create_context())


def context__of_the_wrong_type() -> None:
    # wrong: The context is "Desk", but step "sign" needs the context "HasUser"
    harness.run_sync(sign, "hi", desk)


def context__that_meets_one_need_of_two() -> None:
    # wrong: step "sign" needs the context "HasUser"
    harness.run_sync([enqueue, sign], "hi", harness.create_context(Desk()))


def context__for_combined_needs_in_a_variable() -> None:
    both = enqueue >> sign
    # wrong: step "both" needs the context "HasUser"
    harness.run_sync(both, "hi", desk)


def context__in_with_context() -> None:
    # wrong: step "sign" needs the context "HasUser"
    with_context([enqueue, sign], context=Desk())


def context__beneath_a_step() -> None:
    async def outer(text: str, ctx: Context[Desk]) -> None:
        # wrong: The context is "Desk", but step "sign" needs the context "HasUser"
        await ctx.run([trim, sign], text)


def context__for_a_case() -> None:
    route = route_switch(triage, on=Triage.topic).cases({"bug": trim}, default=hand_over)
    # wrong: Step "route" needs the context "Desk"
    harness.run_sync(route, "hi")


def context__for_a_tool() -> None:
    # wrong: Tool "note" needs the context "HasQueue"
    harness.run_sync(call_model(tools=[refund, note]), "hi")


def context__for_instructions() -> None:
    # wrong: "instructions" needs the context "HasUser"
    harness.run_sync(call_model(instructions=greeting), "hi", desk)


def context__against_an_annotation() -> None:
    # wrong: Incompatible types in assignment
    _: Step[Desk, str, str] = spawn([enqueue, sign])


def branch__paths_that_disagree() -> None:
    in_parallel(
        [
            trim,
            # wrong: Step "trim" takes "str", but step "double" takes "int"
            double,
        ]
    )


def branch__path_that_cannot_take_the_input() -> None:
    # wrong: Step "count" gives "int", but step "measure" takes "Sized"
    spawn([count, in_parallel([show, measure])])


def branch__in_a_tuple() -> None:
    # wrong: step "ship" takes "Order"
    harness.run_sync(in_parallel((trim, ship)), "hi")


def branch__case_that_cannot_take_the_input() -> None:
    # wrong: step "double" takes "int"
    route_switch(triage, on=Triage.topic).cases({"billing": trim, "bug": double}, uncertain=trim)


def branch__test_of_another_type() -> None:
    # wrong: Step "double" takes "int", but "test" takes "str"
    when(is_long, double)


def merge__of_the_wrong_items() -> None:
    # wrong: Step "trim" gives "str", but "merge" takes "int"
    in_parallel([count, trim], merge=add_up)


def merge__of_no_list() -> None:
    # wrong: "merge" takes "str"
    in_parallel([count, count], merge=is_long)


def merge__of_settled_results() -> None:
    # wrong: "merge" takes "list[int]"
    in_parallel([count, count], mode="settle", merge=add_up)


def merge__of_a_tuple_in_the_wrong_order() -> None:
    def merge(pair: tuple[str, str]) -> str:
        return pair[0]

    # wrong: Step "count" gives "int", but "merge" takes "str"
    in_parallel((count, trim), merge=merge)


def merge__as_a_lambda() -> None:
    # wrong: "int" has no attribute "upper"
    in_parallel([count, count], merge=lambda counts: counts[0].upper())


def missing_case__of_a_choice() -> None:
    # wrong: no case for 'bug'
    route_switch(triage, on=Triage.topic).cases({"billing": trim}, uncertain=trim)


def missing_case__of_a_boolean() -> None:
    # wrong: no case for False
    route_switch(triage, on=Triage.urgent).cases({True: trim}, uncertain=trim)


def missing_case__of_an_enum() -> None:
    # wrong: Size.LARGE
    route_switch(triage, on=Triage.size).cases({Size.SMALL: trim}, uncertain=trim)


def missing_case__of_a_named_question() -> None:
    # wrong: no case for 'furious'
    route_switch(triage, on="mood").cases({"calm": trim}, uncertain=trim)


def missing_case__for_uncertainty() -> None:
    # wrong: needs "uncertain"
    route_switch(triage, on=Triage.topic).cases({"billing": trim, "bug": trim})


def misspelt_case__of_a_choice() -> None:
    # wrong: The key "bgu"
    route_switch(triage, on=Triage.topic).cases({"billing": trim, "bgu": trim}, default=trim)


def misspelt_case__of_a_boolean() -> None:
    # wrong: The key "yes"
    route_switch(triage, on=Triage.urgent).cases({"yes": trim}, default=trim)


def question__of_another_class() -> None:
    # wrong: "Other.topic", which "Triage" does not ask
    route_switch(triage, on=Other.topic)


def question__misspelt() -> None:
    # wrong: "topc", which "Triage" does not ask
    route_switch(triage, on="topc")


def loop__of_a_step() -> None:
    # wrong: Step "count" gives "int", but step "count" takes "str"
    loop(count, until=until.max_steps(2))


def loop__of_a_list() -> None:
    # wrong: Step "count" gives "int", but step "trim" takes "str"
    loop([trim, count], until=until.max_steps(2))


def loop__with_the_wrong_prepare_next() -> None:
    def again(length: int) -> int:
        return length

    # wrong: "prepare_next" gives "int", but step "count" takes "str"
    loop(count, until=until.max_steps(2), prepare_next=again)


def loop__with_the_wrong_test() -> None:
    # wrong: Step "double" gives "int", but "until" takes "str"
    loop(double, until=until.max_steps(2) | until.verified(is_long))


def refusal__not_ruled_out() -> None:
    # wrong: "Refusal" of
    print(harness.run_sync(triage, "hi").topic.value)


def refusal__in_a_case() -> None:
    def case(text: str, ctx: Context) -> bool:
        # wrong: "Refusal" of
        return bool(ctx.answers(Triage).urgent.value)


def refusal__after_a_list() -> None:
    # wrong: "Refusal" of
    print(harness.run_sync([trim, triage], "hi").topic.value)


def question__misspelt_in_the_answers() -> None:
    # wrong: "Triage" has no question "topc"
    print(harness.run_sync(triage, "hi").require_all().topc)


def arguments__misspelt() -> None:
    # wrong: no parameter "reasn"
    invoke_tool(refund, args={"reasn": "late"})


def arguments__of_the_wrong_type() -> None:
    # wrong: takes "int" for "order", but is given "str"
    invoke_tool(refund, args={"order": "seven"})


def arguments__missing() -> None:
    # wrong: needs the argument "order"
    harness.run_sync(invoke_tool(refund), None)


def arguments__from_a_field_of_the_wrong_type() -> None:
    # wrong: takes "int" for "order", not "str"
    spawn([ticket, invoke_tool(refund)])


def arguments__from_a_dict() -> None:
    # wrong: "order"
    harness.run_sync(invoke_tool(refund), {"order": "seven"})


def arguments__for_the_context() -> None:
    # wrong: no parameter "ctx"
    invoke_tool(note, args={"text": "hi", "ctx": desk})


def shared__channel() -> None:
    async def step(text: str, ctx: Context) -> None:
        # wrong: "send"
        await ctx.send(numbers, text)


def shared__state() -> None:
    def step(text: str, ctx: Context) -> None:
        # wrong: "set"
        ctx.set(visits, text)


def empty__list() -> None:
    # wrong: empty
    harness.run_sync([], "hi")


def empty__path() -> None:
    # wrong: empty
    in_parallel([trim, []])


def empty__paths() -> None:
    # wrong: empty
    in_parallel([])


def not_a_step__nested_list() -> None:
    # wrong: nested
    harness.run_sync([trim, [trim, count]], "hi")


def not_a_step__function() -> None:
    # wrong: The item "is_long"
    spawn([trim, is_long])


def not_a_step__unfinished_route() -> None:
    # wrong: not a step
    spawn([trim, route_switch(triage, on=Triage.topic)])

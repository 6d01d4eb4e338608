"""The tool loop."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from noetic._runtime.chat_calls import ChatTarget, chat
from noetic._runtime.frame import Frame
from noetic._runtime.model_calls import chosen
from noetic._runtime.prompts import input_items, view
from noetic._runtime.text_calls import written_calls
from noetic._runtime.tool_rounds import run_tools
from noetic._steps.functions import resolve
from noetic._steps.model import CallModel, toolbox, wire_choice
from noetic._steps.tools import AnyTool
from noetic._values import events
from noetic._values.chat import AUTO, ChatReply, ChatRequest
from noetic._values.errors import InvalidOutput, ModelRefused, RoundsExceeded
from noetic._values.items import Item, Message, ToolCall
from noetic._values.step_info import StepInfo
from noetic._values.usage import NO_USAGE


async def run_call_model(step: CallModel, value: Any, frame: Frame) -> Any:
    run = frame.scope.run
    model = chosen(await resolve(step.model, frame), run.models.default_chat)
    stream = run.events.streaming if step.stream is None else step.stream
    target = ChatTarget(model, stream, step.output)
    tools = (
        toolbox(await resolve(step.tools, frame), step.id) if callable(step.tools) else step.tools
    )
    choice = wire_choice(step.tool_choice, tools)
    instructions = await resolve(step.instructions, frame)
    for item in await input_items(step.prompt, value, frame):
        frame.log(item)

    usage = NO_USAGE
    all_calls: tuple[ToolCall, ...] = ()
    retries_left = step.output_retries
    for rounds_left in reversed(range(step.max_rounds)):
        system, items = view(instructions, frame.scope.branch.items)
        request = ChatRequest(
            items=items,
            instructions=system,
            tools=tuple(tool.spec for tool in tools.values()),
            tool_choice=choice,
            output=step.output.spec if step.output else None,
            params=step.params,
        )
        call_frame = frame.beneath("@model")
        reply = await chat(target, request, call_frame)
        may_call = step.text_tool_calls and choice.mode != "none"
        reply = _with_calls(reply, tools if may_call else {}, call_frame)
        calls = reply.tool_calls
        usage += reply.usage
        all_calls += calls
        frame.scope.set_last_step(
            StepInfo(
                usage=usage,
                model=reply.model,
                tool_calls=all_calls,
                stop_reason=reply.stop_reason,
                service_tier=reply.service_tier,
            )
        )
        _check_whole(reply)
        if calls or reply.stop_reason == "pause":
            if not rounds_left:
                raise RoundsExceeded(
                    f"The model still wanted tools after max_rounds ({step.max_rounds}) calls.",
                    items=[*frame.items, *reply.items],
                )
            allowed = {} if choice.mode == "none" else tools
            # A call joins the conversation only with its result, whatever goes wrong.
            _log(frame, [*reply.items, *await run_tools(step, allowed, calls, frame)])
            choice = AUTO if choice.mode == "required" else choice
            if step.stop_when is not None and step.stop_when(frame.items):
                return reply.text if step.output is None else _output(step, reply)
            continue
        _log(frame, reply.items)
        try:
            return _output(step, reply)
        except InvalidOutput as error:
            if not retries_left or not rounds_left:
                raise
            retries_left -= 1
            if stream:
                call_frame.tell(events.DeltasDiscarded)
            frame.log(Message("user", f"{error.message} Answer again."))
    raise AssertionError("the last round returns or raises")


def _log(frame: Frame, items: Sequence[Item]) -> None:
    for item in items:
        frame.log(item)


def _check_whole(reply: ChatReply) -> None:
    if reply.stop_reason == "refusal":
        raise ModelRefused(f"{reply.model} refused: {reply.text or 'it gave no reason'}")
    if reply.stop_reason == "length":
        raise InvalidOutput(
            f"The reply was cut off by the token cap, after {reply.usage.output_tokens} tokens. "
            "Raise max_tokens in params, or ask for less.",
            raw=reply.text,
        )


def _output(step: CallModel, reply: ChatReply) -> object:
    text = reply.text
    if step.output is None:
        if not text.strip():
            raise InvalidOutput("The reply is empty.", raw=text)
        return text
    try:
        return step.output.parse(text)
    except ValueError as error:
        raise InvalidOutput(f"The reply does not fit its schema: {error}.", raw=text) from error


def _with_calls(reply: ChatReply, tools: Mapping[str, AnyTool], frame: Frame) -> ChatReply:
    """Find calls written as text, and give every call an id of its own."""
    items = list(reply.items)
    if tools and not reply.tool_calls and (written := written_calls(reply.text, tools)):
        items = [*(item for item in items if not isinstance(item, Message)), *written]
        frame.tell(events.DeltasDiscarded)
    elif not reply.tool_calls:
        return reply
    seen = {""}
    for index, item in enumerate(items):
        if isinstance(item, ToolCall):
            if item.id in seen:
                place = ascii((frame.path, len(frame.scope.branch.items), index))
                items[index] = replace(item, id=hashlib.sha256(place.encode()).hexdigest()[:9])
            seen.add(item.id)
    return replace(reply, items=tuple(items))

"""`tool_loop`: a model that calls tools until it has an answer."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, Unpack, overload

from typing_extensions import TypeForm

from noetic import Step, Tool, call_model, with_context
from noetic._patterns.common import Ctx, ModelOptions, O
from noetic.layers import Layer
from noetic.lowlevel import check_one_of

Tools: TypeAlias = Sequence[Tool[Ctx, ..., Any] | Step[Ctx, Any, Any]]


class LoopOptions(ModelOptions, total=False):
    """Options that go to a `call_model` with tools."""

    max_rounds: int
    tool_choice: Literal["auto", "required"]


@overload
def tool_loop(
    tools: Tools[Ctx], *, recall: Layer | None = None, **options: Unpack[LoopOptions]
) -> Step[Ctx, object, str]: ...
@overload
def tool_loop(
    tools: Tools[Ctx],
    *,
    output: TypeForm[O],
    recall: Layer | None = None,
    **options: Unpack[LoopOptions],
) -> Step[Ctx, object, O]: ...
def tool_loop(
    tools: Tools[Ctx],
    *,
    output: Any = str,
    recall: Layer | None = None,
    **options: Unpack[LoopOptions],
) -> Step[Ctx, object, Any]:
    """Let a model call tools until it answers. A bad or failed call goes back to it as an error.

    Args:
        tools: The tools, or steps, that it may call.
        output: The type of the answer.
        recall: A memory, such as `Facts()`. What it finds for the input is shown to the model. If
            it fails, that is reported and the loop goes on without it.
        **options: `id`, `model`, `instructions`, `params`, `max_rounds` and `tool_choice`, as in
            `call_model`.

    Raises:
        RoundsExceeded: At run time, if the model still wants tools after `max_rounds` replies.
    """
    id = options.setdefault("id", "tool_loop")
    check_one_of(recall, f"recall of {id}", None, Layer)
    agent: Step[Ctx, object, Any] = call_model(tools=tools, output=output, **options)
    return agent if recall is None else with_context(agent, layers=[recall], id="recall")

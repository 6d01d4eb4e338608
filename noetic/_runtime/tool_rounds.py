"""The calls of one reply, run together."""

from collections.abc import Mapping, Sequence

from noetic._runtime.fanout import fan_out
from noetic._runtime.frame import Frame
from noetic._runtime.tool_calls import ToolTarget, announced, call_tool, check_allowed, validated
from noetic._steps.base import path_segment
from noetic._steps.model import CallModel
from noetic._steps.tools import AnyTool
from noetic._values.errors import Aborted, ConfigError, NoeticError, StepError, located
from noetic._values.items import ToolCall, ToolResult


async def run_tools(
    step: CallModel, tools: Mapping[str, AnyTool], calls: Sequence[ToolCall], frame: Frame
) -> list[ToolResult]:
    """Give a result for each call, in call order. Each call is a parallel path."""

    async def answer(tool: AnyTool | None, call: ToolCall, path: Frame) -> ToolResult:
        call_frame = path.beneath(path_segment(call.name[:64]))
        has_started = False
        try:
            with announced(call, call_frame) as output:
                if tool is None:
                    raise StepError(f"There is no tool {call.name!r}. The tools are {list(tools)}.")
                await check_allowed(tool, validated(tool, call.arguments), call_frame)
                has_started = True
                output.append(await call_tool(ToolTarget(tool, True), call.arguments, call_frame))
        except Exception as error:
            failure: NoeticError = located(error, call_frame.path)
        else:
            return ToolResult(call_id=call.id, name=call.name, text=str(output[0]))
        is_final = isinstance(failure, Aborted) or (
            isinstance(failure, ConfigError) and failure.code == "MISSING_CONTEXT"
        )
        if has_started and (step.tool_errors == "raise" or is_final):
            raise failure
        return ToolResult(call_id=call.id, name=call.name, text=failure.message, is_error=True)

    jobs = [(tools.get(call.name), call) for call in calls]
    results: list[ToolResult] = await fan_out(
        answer, jobs, "all", step.tool_concurrency, frame.beneath("@tools")
    )
    return results

"""Facts about the latest model work, which are never part of a step's output."""

from dataclasses import dataclass

from noetic._values.chat import StopReason
from noetic._values.items import ToolCall
from noetic._values.question_sets import Questions
from noetic._values.usage import NO_USAGE, Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class StepInfo:
    """What the latest `call_model` did, over all its rounds.

    A later `decide` sets `answers`, `usage` and `model`, and keeps the rest.
    """

    usage: Usage = NO_USAGE
    model: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    stop_reason: StopReason | None = None
    service_tier: str | None = None
    answers: Questions | None = None


NO_STEP = StepInfo()

"""Propose, check, and send the feedback back: the loop inside four patterns."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic

from noetic import Context, Step
from noetic._patterns.common import Ctx, O
from noetic._patterns.errors import NoSolution
from noetic.lowlevel import render


@dataclass(frozen=True, slots=True)
class Check:
    """Whether a candidate passes, and if not, what the model should change."""

    ok: bool
    feedback: str = ""


@dataclass(frozen=True, slots=True)
class Accepted(Generic[O]):
    """The candidate that passed, and how many were tried, itself included."""

    candidate: O
    attempts: int


async def until_accepted(
    ctx: Context[Ctx],
    propose: Step[Ctx, object, O],
    request: object,
    check: Callable[[O, int], Awaitable[Check]],
    *,
    max_attempts: int,
    noun: str,
) -> Accepted[O]:
    """All attempts share one conversation, so the model sees what it has already tried."""
    candidates: list[str] = []
    feedback: list[str] = []
    for attempt in range(1, max_attempts + 1):
        candidate = await ctx.run(propose, request)
        verdict = await check(candidate, attempt)
        if verdict.ok is True:
            return Accepted(candidate, attempt)
        candidates.append(render(candidate))
        feedback.append(verdict.feedback)
        request = f"That {noun} was rejected. {verdict.feedback}\nGive the whole {noun}, corrected."
    raise NoSolution(
        f"No {noun} passed within max_attempts ({max_attempts}). The last: {feedback[-1]}",
        candidates=candidates,
        feedback=feedback,
    )

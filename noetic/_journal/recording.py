"""A run through a journal."""

from collections.abc import Awaitable, Callable
from typing import Any

from noetic._runtime.frame import Frame
from noetic._steps.base import AnyStep
from noetic._values.errors import JournalError
from noetic._values.journal import Journal


async def run_recorded(
    journal: Journal,
    step: AnyStep,
    value: object,
    frame: Frame,
    interpret: Callable[[object, Frame], Awaitable[Any]],
    is_resume: bool,
) -> Any:
    raise JournalError("There is no store for runs yet.")

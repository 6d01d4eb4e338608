"""Running from plain code."""

import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

import anyio

from noetic._runtime.limits import Abort, running_loop

T = TypeVar("T")


def run_blocking(work: Callable[[], Awaitable[T]], abort: Abort) -> T:
    """Run on a new event loop: in this thread, or in another if this one has a loop already."""
    if running_loop() is None:
        return anyio.run(work)
    outcome: Future[T] = Future()

    def main() -> None:
        try:
            outcome.set_result(anyio.run(work))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=_without_async_library(), args=[main], name="noetic.run_sync")
    thread.start()
    try:
        outcome.exception()
    except KeyboardInterrupt:
        abort.trigger("interrupted")
        raise
    finally:
        thread.join()
    return outcome.result()


def _without_async_library() -> Callable[..., object]:
    """Give a runner with the caller's context variables, less the one that marks a running loop."""
    context = contextvars.Context()
    for variable, value in contextvars.copy_context().items():
        if variable.name != "current_async_library_cvar":
            context.run(variable.set, value)
    return context.run

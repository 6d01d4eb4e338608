"""Handles on a run that goes on in another task."""

from __future__ import annotations

from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager
from typing import Any, Generic, Literal, Self

import anyio

from noetic._harness.launch import Launch
from noetic._runtime.emitter import EventQueue
from noetic._runtime.limits import is_stray_cancellation
from noetic._steps.base import O_co
from noetic._values import bounds
from noetic._values.bounds import Duration
from noetic._values.errors import Aborted, RunPaused, StepTimeout
from noetic._values.events import Event


class RunHandle(Generic[O_co]):
    """A run in the background. Awaiting it gives the output, or raises the run's error."""

    def __init__(self, launch: Launch) -> None:
        launch.register()
        self._launch = launch
        self._ended = anyio.Event()
        self._output: Any = None
        self._error: Exception | None = None

    @property
    def run_id(self) -> str:
        """The id of the run."""
        return self._launch.run_id

    @property
    def status(self) -> Literal["running", "completed", "paused", "failed"]:
        """How the run stands. One that was cancelled has failed, with `Aborted`."""
        if not self._ended.is_set():
            return "running"
        if self._error is None:
            return "completed"
        return "paused" if isinstance(self._error, RunPaused) else "failed"

    @property
    def error(self) -> Exception | None:
        """What the run raised, once it has."""
        return self._error

    def abort(self, reason: str = "aborted", /) -> None:
        """Stop the run."""
        self._launch.abort.trigger(reason)

    async def result(self, *, timeout: Duration | None = None) -> O_co:
        """Wait for the output. After `timeout` raise `StepTimeout`, and leave the run going."""
        with anyio.move_on_after(bounds.optional_seconds(timeout, "timeout")):
            await self._wait()
        if not self._ended.is_set():
            raise StepTimeout(f"The run {self.run_id} is still going after {timeout}.")
        if self._error is not None:
            raise self._error
        output: O_co = self._output
        return output

    def __await__(self) -> Generator[Any, None, O_co]:
        return self.result().__await__()

    async def _wait(self) -> None:
        await self._ended.wait()

    async def _drive(self) -> None:
        try:
            self._output = await self._launch.go()
        except Exception as error:
            self._error = error
        except BaseException as error:
            if not is_stray_cancellation(error):
                self._error = Aborted("The run was cancelled, because its owner's block ended.")
                raise
            self._error = Aborted("A step raised CancelledError, though the run was not cancelled.")
        finally:
            self._ended.set()
            if self._launch.stream is not None:
                self._launch.stream.close()


class RunStream(RunHandle[O_co]):
    """A run's events, in order. If the run fails, iterating raises its error after the last."""

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._events = launch.stream = EventQueue()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if (event := await self._events.get()) is not None:
            return event
        raise self._error or StopAsyncIteration

    async def _wait(self) -> None:
        while await self._events.get() is not None:
            pass


@asynccontextmanager
async def streaming(launch: Launch) -> AsyncIterator[RunStream[Any]]:
    stream: RunStream[Any] = RunStream(launch)
    failure = None
    async with anyio.create_task_group() as group:
        group.start_soon(stream._drive)
        try:
            yield stream
        except (Exception, GeneratorExit, KeyboardInterrupt, SystemExit) as error:
            failure = error  # Raised below, where the task group cannot wrap it.
        group.cancel_scope.cancel()
    if failure is not None:
        raise failure

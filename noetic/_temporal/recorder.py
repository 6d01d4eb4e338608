"""What the workflow and its activities do alike: replay an effect's record, or make one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

import anyio

from noetic._runtime.effects import Effect, Halt
from noetic._runtime.fingerprints import fingerprint, what_changed
from noetic._runtime.frame import Frame
from noetic._runtime.outcomes import Attempt
from noetic._runtime.pauses import after_interruption
from noetic._runtime.tool_calls import ToolTarget
from noetic._steps.code import RunCode
from noetic._temporal.messages import Record
from noetic._values import events
from noetic._values.errors import JournalError
from noetic._values.usage import NO_USAGE

T = TypeVar("T")

# Steps with equal replay keys share a record, wherever they are and whatever they were given.
KEYED = "/@key:"


class StepsChanged(JournalError):
    """The steps no longer fit the run's records. The run waits for a worker whose steps do."""


class Recorder(ABC):
    records = True

    def __init__(self) -> None:
        # For paths under a replay key, which a run may come to many times.
        self._turns: dict[str, anyio.Lock] = {}
        self._failures = Counter[str]()
        self._paid: set[str] = set()

    @abstractmethod
    async def find(self, path: str) -> Record | None: ...

    @abstractmethod
    async def keep(self, path: str, record: Record) -> None: ...

    @abstractmethod
    async def do(self, effect: Effect[T], blank: Record, frame: Frame) -> T:
        """Do an effect that has no outcome yet. `blank` is its record so far."""

    async def perform(self, effect: Effect[T], frame: Frame, /) -> T:
        if not (path := frame.path).startswith(KEYED):
            return await self._perform(effect, frame, None)
        async with self._turns.setdefault(path, anyio.Lock(fast_acquire=True)):
            try:
                # Only a success is shared, so that a retry can succeed.
                result = await self._perform(effect, frame, f"{path}!{self._failures[path]}")
            except Exception:
                self._failures[path] += 1
                raise
            self._paid.add(path)
            return result

    async def _perform(self, effect: Effect[T], frame: Frame, failure_key: str | None) -> T:
        path, named = frame.path, f"{effect.kind} {effect.identity}".strip()
        blank = Record(frame.durable, named, fingerprint(effect), None)
        failed = await self.find(failure_key) if failure_key else None
        if (record := failed or await self.find(path)) is not None:
            _check(record, blank, effect.kind, path)
            if (outcome := record.outcome) is not None:
                if outcome.changes is not None and path in self._paid:
                    outcome = replace(outcome, changes=replace(outcome.changes, usage=NO_USAGE))
                frame.tell(events.Replayed, effect.kind)
                return outcome.replay(effect, frame)
            blank = record

        def action(target: object, request: object, frame: Frame) -> Awaitable[T]:
            return self.do(effect, blank, frame)

        attempt = await Attempt.of(replace(effect, action=action), frame)
        # An abort is no part of a record, so replaying the step that called it would skip it.
        if attempt.is_kept(effect) and frame.scope.abort.reason is None:
            made = blank._replace(outcome=attempt.outcome(effect, path))
            if failure_key and attempt.error:
                await self.keep(failure_key, made)
                made = blank._replace(starts=0)
            await self.keep(path, made)
        if attempt.error is not None:
            raise attempt.error
        result: T = attempt.value
        return result


async def reported(
    effect: Effect[T], record: Record, frame: Frame
) -> Callable[[], Awaitable[T]] | None:
    """Ask about an effect that must not start again. Gives `None` when it may."""
    if not record.starts:
        return None
    doing = await after_interruption(effect, frame, record.starts)
    return None if doing is effect else lambda: doing.action(doing.target, doing.request, frame)


def declared_types(target: object) -> tuple[object, object] | None:
    """Give the types of the request and the result, where they are the user's own."""
    if isinstance(target, RunCode):
        return target.input_type, target.output_type
    if isinstance(target, ToolTarget):
        return Any, str if target.as_text else target.tool.output_type
    return None


def _check(before: Record, now: Record, kind: str, path: str) -> None:
    if before.identity != now.identity:
        change = f"This was {before.identity!r}, and is now {now.identity!r}."
    elif before.fingerprint != now.fingerprint and (kind == "pause" or not path.startswith(KEYED)):
        part = what_changed(kind, before.fingerprint, now.fingerprint)
        change = f"The {part} changed since this was recorded."
    else:
        return
    advice = "Put the earlier code back on the workers, or end the run and start another."
    raise Halt(StepsChanged(f"{change} {advice}", path=path))

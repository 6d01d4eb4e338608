"""Effects that are replayed from their records, or else done and recorded."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import anyio

from noetic._journal.book import OpenBook
from noetic._journal.format import REQUESTS, SUMMARY, Record, dump
from noetic._runtime.effects import DirectEffects, Effect, Halt, Summary
from noetic._runtime.fingerprints import fingerprint, what_changed
from noetic._runtime.frame import Frame
from noetic._runtime.outcomes import Attempt
from noetic._runtime.pauses import after_interruption
from noetic._values import events
from noetic._values.codec import decode, type_name
from noetic._values.errors import JournalError
from noetic._values.pauses import PauseRequest
from noetic._values.usage import NO_USAGE

T = TypeVar("T")

KEYED = "/@key:"


class RecordingEffects(DirectEffects):
    records = True

    def __init__(self, book: OpenBook) -> None:
        super().__init__()
        self._book = book
        self._stored = book.records()
        self._count = max((record.n for record in self._stored.values()), default=0)
        self._asked = {r.path: r for r in book.get(REQUESTS, list[PauseRequest]) or ()}
        # For paths under a replay key, which a run may come to many times.
        self._turns: dict[str, anyio.Lock] = {}
        self._failures = Counter[str]()
        self._paid: set[str] = set()

    def perform(self, effect: Effect[T], frame: Frame, /) -> Awaitable[T]:
        if not frame.durable:
            return super().perform(effect, frame)
        if frame.path.startswith(KEYED):
            return self._perform_keyed(effect, frame)
        return self._perform(effect, frame, frame.path, frame.path)

    async def load_summary(self, frame: Frame, /) -> Summary | None:
        with _halting():
            return self._book.get(frame.path + SUMMARY, Summary)

    async def save_summary(self, frame: Frame, summary: Summary, /) -> None:
        rounds = frame.path + "["
        with _halting():
            writes: dict[str, str | None] = {frame.path + SUMMARY: dump(summary)}
            writes |= dict.fromkeys(key for key in self._book.entries if key.startswith(rounds))
            if any(path.startswith(rounds) for path in self._asked):  # They would seem open again.
                self._asked = {p: r for p, r in self._asked.items() if not p.startswith(rounds)}
                writes[REQUESTS] = dump(list(self._asked.values()), declared=list[PauseRequest])
            await self._book.write(writes)

    async def _perform_keyed(self, effect: Effect[T], frame: Frame) -> T:
        """Those with one key share its success. Each failure is its own, so a retry can succeed."""
        path = frame.path
        async with self._turns.setdefault(path, anyio.Lock(fast_acquire=True)):
            failure_key = f"{path}!{self._failures[path]}"
            try:
                result = await self._perform(effect, frame, path, failure_key)
            except Exception:
                self._failures[path] += 1
                raise
            self._paid.add(path)
            return result

    async def _perform(self, effect: Effect[T], frame: Frame, key: str, failure_key: str) -> T:
        given = fingerprint(effect)
        starts = 0
        if (record := self._record(failure_key) or self._record(key)) is not None:
            self._check(record, effect, given, key)
            if not record.starts:
                return self._replay(record, effect, frame)
            starts = record.starts
        elif (asked := self._asked.get(key)) is not None and asked.id in frame.scope.run.answers:
            shown = fingerprint(replace(effect, request=asked))
            if shown != given:
                raise self._changed(f"its {what_changed('pause', shown, given)} changed", key)

        to_do = await after_interruption(effect, frame, starts) if starts else effect
        began = time.time()
        if effect.at_most_once and to_do is effect:
            starts += 1
            await anyio.lowlevel.checkpoint_if_cancelled()
            await self._write(key, self._new(effect, given, began, starts=starts))
        attempt = await Attempt.of(to_do, frame)
        # An abort is no part of a record, so replaying the step that called it would skip it.
        if attempt.is_kept(effect) and frame.scope.abort.reason is None:
            outcome = attempt.outcome(effect, key)
            record = self._new(
                effect,
                given,
                began,
                took=round(time.time() - began, 4),
                started=starts,
                failure=outcome.failure,
                changes=outcome.changes,
            )
            await self._write(key, record, outcome.json, failure_key if outcome.failure else key)
        if attempt.error is not None:
            raise attempt.error
        result: T = attempt.value
        return result

    def _record(self, key: str) -> Record | None:
        return self._stored.pop(key, None) or self._book.get(key, Record)

    def _new(self, effect: Effect[Any], given: str, began: float, **rest: Any) -> Record:
        self._count += 1
        if effect.kind == "decision":
            rest["labels"] = {name: q.labels for name, q in effect.target.step.questions.items()}
        return Record(
            n=self._count,
            kind=effect.kind,
            at=round(began, 3),
            fingerprint=given,
            identity=effect.identity,
            **rest,
        )

    def _check(self, record: Record, effect: Effect[Any], given: str, path: str) -> None:
        if record.kind != effect.kind:
            raise self._changed(f"it was {record.kind!r} work, and is now {effect.kind!r}", path)
        if record.identity != effect.identity:
            raise self._changed(f"it used {record.identity!r}, and now {effect.identity!r}", path)
        # A replay key stands for the input too, except that nobody answers for another question.
        if record.fingerprint != given and (record.kind == "pause" or not path.startswith(KEYED)):
            part = what_changed(record.kind, record.fingerprint, given)
            raise self._changed(f"its {part} changed", path)

    def _replay(self, record: Record, effect: Effect[T], frame: Frame) -> T:
        outcome = record.outcome
        if outcome.changes is not None and frame.path in self._paid:
            outcome = replace(outcome, changes=replace(outcome.changes, usage=NO_USAGE))
        if outcome.failure is None:
            try:
                decode(outcome.json, effect.result_type)
            except ValueError:
                problem = f"its stored output is not a {type_name(effect.result_type)}"
                raise self._changed(problem, frame.path) from None
        frame.tell(events.Replayed, effect.kind)
        return outcome.replay(effect, frame)

    def _changed(self, problem: str, path: str) -> Halt:
        return Halt(changed(self._book.run_id, problem, path))

    async def _write(self, path: str, record: Record, value: str = "null", key: str = "") -> None:
        try:
            await self._book.write({path: None, key or path: dump(record, value)})
        except JournalError as error:
            raise Halt(JournalError(error.message, path=path)) from error


@contextmanager
def _halting() -> Iterator[None]:
    try:
        yield
    except JournalError as error:
        raise Halt(error) from None


def changed(run_id: str, problem: str, path: str | None) -> JournalError:
    return JournalError(
        f"This does not match the stored run {run_id!r}: {problem}. Put the code and the input "
        "back as they were, fork the run from that step, or use another run id.",
        path=path,
    )

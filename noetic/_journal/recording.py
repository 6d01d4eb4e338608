"""A run through a journal."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any

from noetic._journal import format, starts
from noetic._journal.answers import check_ids, open_requests, stored_answers
from noetic._journal.base import Journal
from noetic._journal.book import Book, OpenBook, RunTaken, opened
from noetic._journal.conversations import digest_of, write_start
from noetic._journal.format import End, Header, dump, typed
from noetic._journal.outline import check_outline, outline_of
from noetic._journal.recorder import RecordingEffects, changed
from noetic._journal.retrying import without_failure
from noetic._runtime.changes import Changes
from noetic._runtime.effects import Halt, Suspended
from noetic._runtime.frame import Frame
from noetic._runtime.scope import Branch
from noetic._runtime.storable import Unstorable, round_trip
from noetic._steps.base import AnyStep
from noetic._values import events
from noetic._values.codec import type_name
from noetic._values.errors import JournalError
from noetic._values.pauses import PauseRequest
from noetic._values.step_info import NO_STEP

Interpret = Callable[[object, Frame], Awaitable[Any]]


async def run_recorded(
    journal: Journal,
    step: AnyStep,
    value: object,
    frame: Frame,
    interpret: Interpret,
    is_resume: bool,
) -> Any:
    run, outline = frame.scope.run, outline_of(step)
    journal._keep_open(run.resources)
    async with AsyncExitStack() as stack:
        book: Book
        try:
            book = await stack.enter_async_context(opened(journal, run.id, must_exist=is_resume))
        except RunTaken:  # Any number may read a finished run at once.
            book = await Book.of(journal, run.id)
            if (end := book.get(format.END, End)) is None or not end.whole:
                raise
        if is_stored := bool(book.entries) or is_resume:
            header = book.header
            check_outline(book, outline)
            check_ids(book, run.answers)
            if (end := book.get(format.END, End)) is not None and end.whole:
                if not is_resume:
                    starts.input_of(book, step, value, is_resume)
                return await _finished(journal, book, end, step, frame)
        assert isinstance(book, OpenBook)
        if is_stored:
            value = starts.input_of(book, step, value, is_resume)
            await starts.restore_start(journal, book, frame)
            run.answers = {**stored_answers(book), **run.answers}
            if header.status != "completed":
                await book.write({**_header(header, "running"), format.OUTLINE: dump(outline)})
        else:
            now = round(time.time(), 3)
            header = Header(
                version=format.VERSION, status="running", step=step.id, created=now, updated=now
            )
            start, value = starts.new_start(step, value, frame)
            others: dict[str, str | None] = {
                format.HEADER: dump(header),
                format.OUTLINE: dump(outline),
            }
            await write_start(journal, book, start, others)
        run.effects = RecordingEffects(book, run.channels)
        if header.status == "completed":
            return await interpret(value, frame)
        return await _carry_on(book, header, step, value, frame, interpret)


async def _carry_on(
    book: OpenBook, header: Header, step: AnyStep, value: object, frame: Frame, interpret: Interpret
) -> Any:
    scope = frame.scope
    before = scope.branch.fork()
    try:
        output = await interpret(value, frame)
    except Suspended as pause:
        # A stored answer that was tried and did not fit is no longer in `run.answers`.
        kept = {id: a for id, a in stored_answers(book).items() if id in scope.run.answers}
        await book.write(
            {
                **_header(replace(header, usage=scope.ledger.usage), "paused"),
                format.REQUESTS: dump(list(pause.requests), declared=list[PauseRequest]),
                format.ANSWERS: dump(kept) if kept else None,
            }
        )
        raise
    except Halt as halt:
        with suppress(JournalError):
            status = "paused" if open_requests(book) else "failed"
            await book.write(_header(header, status, halt.error))
        raise
    except Exception as error:
        header = replace(header, usage=scope.ledger.usage)
        await book.write({**without_failure(book, error), **_header(header, "failed", error)})
        raise
    await book.write(
        {
            **_header(replace(header, usage=scope.ledger.usage), "completed"),
            **_end(output, step, before, frame),
            format.REQUESTS: None,
            format.ANSWERS: None,
        }
    )
    return output


def _end(output: object, step: AnyStep, before: Branch, frame: Frame) -> dict[str, str | None]:
    branch = frame.scope.branch
    written = {n: cell for n, cell in branch.state.items() if before.state.get(n) is not cell}
    changes = Changes(
        state=starts.storable_cells(written),
        items=tuple(branch.items[len(before.items) :]),
        last_step=None if branch.last_step == NO_STEP else branch.last_step,
        usage=frame.scope.ledger.usage,
    )
    text = None
    if len(changes.state) == len(written):
        with suppress(Unstorable):
            text, _ = round_trip(output, step.output_type)
    entries: dict[str, str | None] = {
        format.END: dump(End(whole=text is not None, changes=changes), text or "null")
    }
    if changes.items:
        entries[format.ENDS_WITH + digest_of(branch.items)] = "1"
    return entries


async def _finished(journal: Journal, book: Book, end: End, step: AnyStep, frame: Frame) -> Any:
    try:
        output = typed(end.value, step.output_type)
    except ValueError:
        problem = f"its stored output is not a {type_name(step.output_type)}"
        raise changed(book.run_id, problem, None) from None
    branch = frame.scope.branch
    given = branch.fork()
    await starts.restore_start(journal, book, frame)
    reached = [*branch.items, *end.changes.items]
    if end.changes.items and given.items != reached and given.items[: len(reached)] == reached:
        # The context has gone on since this run, and must not lose its later turns.
        branch.items, branch.state = given.items, given.state
    else:
        end.changes.apply(frame.scope)
    frame.scope.run.events.emit(events.Replayed(book.run_id, "", "run"))
    return output


def _header(header: Header, status: Any, error: Exception | None = None) -> dict[str, str | None]:
    message = None if error is None else str(error).encode(errors="backslashreplace").decode()
    now = round(time.time(), 3)
    return {format.HEADER: dump(replace(header, status=status, error=message, updated=now))}

"""Running a step over a file's rows, with results in order and memory that stays flat."""

import hashlib
import json
import sqlite3
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Literal

import anyio
from rich.progress import MofNCompleteColumn, Progress

from noetic._cli.exits import FAILED, PAUSED, UsageError
from noetic._cli.inputs import Inputs
from noetic._cli.reading import Reader, Row
from noetic._cli.showing import console, warn
from noetic._runtime.limits import is_stray_cancellation
from noetic.errors import JournalError, NoeticError, RunPaused

# A slow row holds back the output of later ones. This many times the concurrency may wait.
_WAITING_ROUNDS = 16
# Other setup errors may come from what one row holds.
_FAILS_EVERY_ROW = {
    *("MISSING_EXTRA", "MISSING_MODEL", "INVALID_MODEL", "MODEL_UNAVAILABLE", "UNKNOWN_PROVIDER"),
    *("MISSING_API_KEY", "INVALID_BASE_URL", "INVALID_HEADER", "UNSUPPORTED_PARAM"),
    *("STALE_CALIBRATION", "INVALID_CACHE", "UNKNOWN_PRICE"),
}
_COUNT = """
    INSERT INTO seen VALUES (?, 1)
    ON CONFLICT (id) DO UPDATE SET times = times + 1 RETURNING times
"""


@dataclass(slots=True)
class Result:
    line: int
    run_id: str
    input: object = None
    status: Literal["ok", "failed", "paused"] = "ok"
    output: object = None
    error: str | None = None
    done: anyio.Event = field(default_factory=anyio.Event)


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch:
    name: str
    reader: Reader
    inputs: Inputs
    run: Callable[[object, str], Awaitable[object]]
    concurrency: int

    async def write_to(self, write: Callable[[Result], None]) -> int:
        """Give the exit code."""
        stderr = console(stderr=True)
        total = sum(1 for _ in self.reader)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        progress = Progress(
            *columns,
            console=stderr,
            transient=True,
            redirect_stdout=console().is_terminal,
            disable=not stderr.is_terminal,
        )
        statuses: set[str] = set()

        def finish(result: Result) -> None:
            statuses.add(result.status)
            if result.error is not None:
                warn(f"line {result.line}: {result.error}")
            write(result)
            progress.advance(task)

        with progress:
            task = progress.add_task("rows", total=total)
            try:
                await self._run_rows(finish)
            except BaseExceptionGroup as group:
                raise group.exceptions[0] from None
        return FAILED if "failed" in statuses else PAUSED if "paused" in statuses else 0

    async def _run_rows(self, finish: Callable[[Result], None]) -> None:
        slots = anyio.Semaphore(self.concurrency)
        waiting: deque[Result] = deque()

        async def run_row(row: Row, result: Result) -> None:
            await self._fill(row, result)
            result.done.set()
            while waiting and waiting[0].done.is_set():
                finish(waiting.popleft())
            slots.release()

        async with anyio.create_task_group() as group:
            for row, run_id in self._identified():
                if len(waiting) >= self.concurrency * _WAITING_ROUNDS:
                    await waiting[0].done.wait()
                await slots.acquire()
                waiting.append(Result(row.line, run_id))
                group.start_soon(run_row, row, waiting[-1])

    async def _fill(self, row: Row, result: Result) -> None:
        try:
            if row.problem is not None:
                raise UsageError(row.problem)
            result.input = row.values
            result.input = self.inputs.of_row(row.values)
            result.output = await self.run(result.input, result.run_id)
        except NoeticError as error:
            if isinstance(error, JournalError) or getattr(error, "code", "") in _FAILS_EVERY_ROW:
                raise
            result.status = "paused" if isinstance(error, RunPaused) else "failed"
            result.error = str(error)
        except BaseException as error:
            if not is_stray_cancellation(error):
                raise
            result.status, result.error = "failed", "a step raised CancelledError."

    def _identified(self) -> Iterator[tuple[Row, str]]:
        """Name runs by content, not by line, so that adding or fixing a row repeats no other."""
        with closing(sqlite3.connect("")) as seen:  # A temporary file, not memory.
            seen.execute("CREATE TABLE seen (id TEXT PRIMARY KEY, times) WITHOUT ROWID")
            for row in self.reader:
                base = run_id_for(self.name, row.whole)
                ((times,),) = seen.execute(_COUNT, [base])
                yield row, base if times == 1 else f"{base}-{times}"


def run_id_for(name: str, content: object) -> str:
    return hashlib.sha256(json.dumps([name, content]).encode()).hexdigest()[:20]

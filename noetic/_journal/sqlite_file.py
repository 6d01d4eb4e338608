"""The journal's SQLite file: its tables, and how it is kept open."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.lowlevel import RunVar

from noetic._journal import owners
from noetic._journal.sqlite_rows import FINDABLE
from noetic._values.errors import JournalError
from noetic._values.sqlite_files import FileFormat, SQLiteFile, is_busy, transaction

T = TypeVar("T")

FORMAT = FileFormat(
    noun="journal",
    application_id=b"noet",
    version=1,
    schema=(
        "CREATE TABLE runs (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, claim TEXT)",
        "CREATE TABLE entries (place INTEGER PRIMARY KEY, key TEXT NOT NULL, text TEXT NOT NULL,"
        " crc INTEGER NOT NULL)",
        "CREATE TABLE packs (run INTEGER PRIMARY KEY, data BLOB NOT NULL, crc INTEGER NOT NULL)",
        f"CREATE INDEX findable ON entries (key) WHERE {FINDABLE}",
    ),
    error=lambda problem, hint: JournalError(f"{problem} {hint}"),
)

# Threads of its own, so that plain steps that fill anyio's pool cannot hold up the journal.
_THREADS: RunVar[anyio.CapacityLimiter] = RunVar("noetic_journal_threads")
# The files that are open, and the process that opened each.
_OPENED: dict[OpenFile, tuple[Path, int]] = {}


class OpenFile:
    """One connection for all of a journal's threads. It is open while the file has users."""

    def __init__(self, file: SQLiteFile, *, synced: bool) -> None:
        self.file = file
        self._synchronous = f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}"
        self.lock = threading.Lock()  # It guards all that follows.
        self.users: set[object] = set()
        self.owner: owners.Owner | None = None
        self.unreleased: list[str] = []
        self._database: sqlite3.Connection | None = None
        self._joins = 0

    def use(self, work: Callable[[sqlite3.Connection], T], *, create: bool = False) -> T | None:
        """Do it, waiting for other programs. Gives `None` if there is no journal yet."""
        self._refuse_if_forked()
        deadline, pause = time.monotonic() + self.file.lock_timeout, 0.0005
        while True:
            with self.lock:
                try:
                    self._database = self._database or self._connect(create)
                    return None if self._database is None else work(self._database)
                except (sqlite3.Error, OSError, UnicodeError) as error:
                    if not is_busy(error) or time.monotonic() >= deadline:
                        raise self.file.explained(error) from error
                finally:
                    self._close_if_idle()
            time.sleep(pause)
            pause = min(2 * pause, 0.01)

    def join(self, user: object, database: sqlite3.Connection) -> None:
        """A file that stays open for many runs repays a longer log, with fewer checkpoints."""
        self._joins += 1
        if self._joins == 2:
            database.execute("PRAGMA wal_autocheckpoint = 1000")
        self.users.add(user)

    def leave(self, user: object) -> None:
        with self.lock:
            self.users.discard(user)
            self._close_if_idle()

    def clear_claims(self) -> None:
        """Try again to give up claims, which others respect for as long as this owner lives."""
        if self.unreleased:
            with self.lock, suppress(sqlite3.Error):
                while self.unreleased and self._database is not None:
                    clear = "UPDATE runs SET claim = NULL WHERE claim = ?"
                    self._database.execute(clear, [self.unreleased[0]])
                    del self.unreleased[0]

    @contextmanager
    def unsynced(self, database: sqlite3.Connection) -> Iterator[None]:
        """A transaction that a power cut may undo, whole, with no harm."""
        database.execute("PRAGMA synchronous = NORMAL")
        try:
            with transaction(database):
                yield
        finally:
            database.execute(self._synchronous)

    def _close_if_idle(self) -> None:
        if not self.users:
            if self.owner is not None:
                self.owner.stop()
            if self._database is not None:
                self._database.close()
            self.owner = self._database = None
            self._joins = 0
            _OPENED.pop(self, None)

    def _refuse_if_forked(self) -> None:
        """SQLite in a forked child believes that it has its parent's locks, and loses commits."""
        for path, process in list(_OPENED.values()):
            if process != os.getpid() and path == self.file.path:
                raise self.file.fault(
                    "was open when this process was forked, so it is not safe to use here",
                    'Start processes with multiprocessing.get_context("spawn"), or fork earlier.',
                )

    def _connect(self, create: bool) -> sqlite3.Connection | None:
        if not create and not self.file.size():
            return None
        database = self.file.connect(timeout=0)
        # So that a damaged text fails its checksum, and is not quoted in an error.
        database.text_factory = lambda data: data.decode(errors="replace")
        try:
            is_set_up = self.file.is_set_up(database)
            if not is_set_up and not create:
                database.close()
                return None
            # Small pages waste less room on the ends of texts. On macOS only fullfsync is a real
            # sync. A short log is soon written over, which syncs faster than one that grows.
            database.executescript(
                "PRAGMA page_size = 1024; PRAGMA secure_delete = ON; PRAGMA fullfsync = ON;"
                f"PRAGMA wal_autocheckpoint = 250; {self._synchronous}"
            )
            if not is_set_up:
                database.execute("PRAGMA auto_vacuum = FULL")  # So that packing shrinks the file.
                database.execute("PRAGMA journal_mode = WAL")
                self.file.set_up(database)
        except BaseException:
            database.close()
            raise
        _OPENED[self] = self.file.path, os.getpid()
        return database


async def in_thread(work: Callable[[], T]) -> T:
    if (threads := _THREADS.get(None)) is None:
        _THREADS.set(threads := anyio.CapacityLimiter(4))
    with anyio.CancelScope(shield=True):
        result = await anyio.to_thread.run_sync(work, limiter=threads)
    return result


async def clean_up(work: Callable[[], None]) -> None:
    """Do it even under asyncio's own cancellation, which ignores shields. It may be done twice."""
    try:
        await in_thread(work)
    except anyio.get_cancelled_exc_class():
        work()
        raise

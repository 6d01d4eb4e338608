"""A journal in one SQLite file."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import anyio
from anyio.lowlevel import RunVar

from noetic._journal import owners
from noetic._journal.base import BaseJournal
from noetic._journal.book import damaged, lost_claim
from noetic._journal.sqlite_file import FORMAT, connect
from noetic._journal.sqlite_packs import PACK, checksum, pack, unpack, unpacked
from noetic._values import bounds
from noetic._values.bounds import Duration
from noetic._values.errors import JournalError
from noetic._values.journal import Claim
from noetic._values.sqlite_files import SQLiteFile, is_busy, transaction

T = TypeVar("T")

# A commit that is this quick, in seconds, and this small, in characters, is made on the event
# loop: a trip to a thread would cost about as much as the commit.
_QUICK = 0.001
_SMALL = 64_000

# Each does nothing unless the claim still stands.
_MINE = "FROM runs WHERE id = ? AND claim = ?"
_PUT = f"INSERT OR REPLACE INTO entries SELECT number, ?, ?, ? {_MINE}"
_DELETE = f"DELETE FROM entries WHERE key = ? AND run = (SELECT number {_MINE})"

# Threads of its own, so that plain steps that fill anyio's pool cannot hold up the journal.
_THREADS: RunVar[anyio.CapacityLimiter] = RunVar("noetic_journal_threads")


class SQLiteJournal(BaseJournal):
    """Keeps runs in a SQLite file, which the processes of one machine may share.

    The file is made by the first run, and is open only while it is in use, or inside
    `async with harness`.

    Args:
        path: The file, on a local disk.
        survives: With `"power_cut"` every record is synced to the disk before the run goes on.
            `"crash"` is quicker: a killed process loses nothing, and a power cut may lose the
            latest records but leaves the file sound.
        lease: How long a frozen process keeps its claims. A dead one loses them at once.
        lock_timeout: How long to wait while another program has the file locked.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        survives: Literal["power_cut", "crash"] = "power_cut",
        lease: Duration = 60,
        lock_timeout: Duration = 10,
    ) -> None:
        bounds.one_of(survives, "survives", "power_cut", "crash")
        self._file = SQLiteFile(FORMAT, path, lock_timeout)
        self.path: Path = self._file.path
        self._synced = survives == "power_cut"
        self._lease = bounds.seconds(lease, "lease")
        self._lock = threading.Lock()  # It guards all that follows.
        self._database: sqlite3.Connection | None = None
        self._owner: owners.Owner | None = None
        self._claims: set[str] = set()
        self._holds: set[_Hold] = set()
        self._commit_time = 0.0

    async def claim(self, run_id: str, /) -> Claim | None:
        claim = _SQLiteClaim(self, run_id)
        try:
            is_taken = await _in_thread(lambda: self._use(claim.take, create=True))
        except anyio.get_cancelled_exc_class():  # asyncio's own cancellation ignores shields.
            await claim.release()
            raise
        return claim if is_taken else None

    async def is_claimed(self, run_id: str, /) -> bool:
        def look(database: sqlite3.Connection) -> bool:
            return (held := _claim_on(database, run_id)) is not None and self._stands(held)

        return bool(await _in_thread(lambda: self._use(look)))

    async def read(self, run_id: str, /) -> dict[str, str]:
        entries: dict[str, Any] = {
            key: text for _, key, text in await self._select("id = ?", run_id)
        }
        return unpacked(entries.pop(PACK)) | entries if PACK in entries else entries

    async def find(self, key: str, /) -> dict[str, str]:
        return {run: text for run, _, text in await self._select("key >= 'a' AND key = ?", key)}

    def _hold(self) -> _Hold:
        return _Hold(self)

    def __repr__(self) -> str:
        return f"SQLiteJournal({str(self.path)!r})"

    async def _select(self, condition: str, value: str) -> list[tuple[str, str, str]]:
        query = (
            f"SELECT id, key, text, crc FROM runs JOIN entries ON run = number WHERE {condition}"
        )

        def select(database: sqlite3.Connection) -> list[tuple[str, str, str]]:
            rows = database.execute(query, [value]).fetchall()
            for run_id, key, text, crc in rows:
                if crc != checksum(key, text):
                    raise damaged(run_id, key)
            return [row[:3] for row in rows]

        return await _in_thread(lambda: self._use(select)) or []

    def _stands(self, token: str) -> bool:
        name = token.partition(".")[0]
        if self._owner is not None and name == self._owner.name:
            return token in self._claims
        return owners.is_alive(self.path, name)

    def _use(self, work: Callable[[sqlite3.Connection], T], *, create: bool = False) -> T | None:
        """Do it, waiting for other programs. Gives `None` if there is no journal yet."""
        deadline, pause = time.monotonic() + self._file.lock_timeout, 0.0005
        while True:
            with self._lock:
                try:
                    if self._database is None:
                        self._database = connect(self._file, synced=self._synced, create=create)
                    return None if self._database is None else work(self._database)
                except (sqlite3.Error, OSError, UnicodeError) as error:
                    if not is_busy(error) or time.monotonic() >= deadline:
                        raise self._file.explained(error) from error
                finally:
                    self._close_if_idle()
            time.sleep(pause)
            pause = min(2 * pause, 0.01)

    def _use_at_once(self, work: Callable[[sqlite3.Connection], None]) -> bool:
        """Do it if that needs no waiting, and say whether it was done."""
        if self._commit_time > _QUICK or not self._lock.acquire(blocking=False):
            return False
        try:
            if self._database is not None:
                work(self._database)
            return self._database is not None
        except (sqlite3.Error, UnicodeError) as error:
            if is_busy(error):
                return False
            raise self._file.explained(error) from error
        finally:
            self._lock.release()

    def _close_if_idle(self) -> None:
        if not self._claims and not self._holds:
            if self._owner is not None:
                self._owner.stop()
            if self._database is not None:
                self._database.close()
            self._owner = self._database = None


class _Hold:
    """Keeps the file open between runs, since opening and closing it cost dozens of commits."""

    def __init__(self, journal: SQLiteJournal) -> None:
        self._journal = journal
        journal._holds.add(self)

    async def aclose(self) -> None:
        def let_go() -> None:
            with self._journal._lock:
                self._journal._holds.discard(self)
                self._journal._close_if_idle()

        await _in_thread(let_go)


class _SQLiteClaim:
    def __init__(self, journal: SQLiteJournal, run_id: str) -> None:
        self._journal = journal
        self._run_id = run_id
        self._token = ""
        self._number = 0
        self._has_written = False
        self._is_released = False

    def take(self, database: sqlite3.Connection) -> bool:
        journal, run_id = self._journal, self._run_id
        if self._is_released:
            return False
        journal._owner = journal._owner or owners.Owner(journal.path, journal._lease)
        self._token = f"{journal._owner.name}.{os.urandom(4).hex()}"
        with transaction(database):
            if held := _claim_on(database, run_id):
                if journal._stands(held):
                    return False
                owners.bury(journal.path, held.partition(".")[0])
            database.execute("INSERT OR IGNORE INTO runs (id) VALUES (?)", [run_id])
            database.execute("UPDATE runs SET claim = ? WHERE id = ?", [self._token, run_id])
            ((self._number,),) = database.execute("SELECT number FROM runs WHERE id = ?", [run_id])
        journal._claims.add(self._token)
        return True

    async def write(self, entries: Mapping[str, str | None], /) -> None:
        if not self.write_at_once(entries):
            await _in_thread(
                lambda: self._journal._use(partial(self._commit, entries), create=True)
            )

    def write_at_once(self, entries: Mapping[str, str | None], /) -> bool:
        """Write them if that needs no waiting, and say whether it was done."""
        if self._is_released:
            raise lost_claim(self._run_id)
        is_small = sum([len(text or "") + 200 for text in entries.values()]) < _SMALL
        return is_small and self._journal._use_at_once(partial(self._commit, entries))

    def _commit(self, entries: Mapping[str, str | None], database: sqlite3.Connection) -> None:
        began = time.perf_counter()
        self._write(database, entries)
        # One slow commit, such as a checkpoint, says little about the next.
        took = min(time.perf_counter() - began, 4 * _QUICK)
        self._journal._commit_time += (took - self._journal._commit_time) / 8

    async def release(self) -> None:
        self._is_released = True
        await _in_thread(self._release)

    def _release(self) -> None:
        journal = self._journal

        def clear(database: sqlite3.Connection) -> None:
            mine = [self._run_id, self._token]
            with transaction(database):
                database.execute(
                    "DELETE FROM runs WHERE id = ? AND claim = ?"
                    " AND NOT EXISTS (SELECT 1 FROM entries WHERE run = number)",
                    mine,
                )
                database.execute("UPDATE runs SET claim = NULL WHERE id = ? AND claim = ?", mine)

        def shrink(database: sqlite3.Connection) -> None:
            with transaction(database):
                if _claim_on(database, self._run_id) == self._token:
                    pack(database, self._number)

        with suppress(JournalError):
            if self._has_written:
                journal._use(shrink)
        with suppress(JournalError):
            journal._use(clear)
        with journal._lock:
            journal._claims.discard(self._token)
            journal._close_if_idle()

    def _write(self, database: sqlite3.Connection, entries: Mapping[str, str | None]) -> None:
        mine = (self._run_id, self._token)
        # One statement is a transaction of its own, and a quicker one.
        is_single = len(entries) == 1 and self._has_written
        with nullcontext() if is_single else transaction(database):
            if not self._has_written:
                unpack(database, self._number)
            for key, text in entries.items():
                if text is None:
                    cursor = database.execute(_DELETE, (key, *mine))
                else:
                    cursor = database.execute(_PUT, (key, text, checksum(key, text), *mine))
                if not cursor.rowcount and _claim_on(database, self._run_id) != self._token:
                    raise lost_claim(self._run_id)
        self._has_written = True


def _claim_on(database: sqlite3.Connection, run_id: str) -> str | None:
    row = database.execute("SELECT claim FROM runs WHERE id = ?", [run_id]).fetchone()
    return None if row is None else row[0]


async def _in_thread(work: Callable[[], T]) -> T:
    if (threads := _THREADS.get(None)) is None:
        _THREADS.set(threads := anyio.CapacityLimiter(4))
    with anyio.CancelScope(shield=True):
        result = await anyio.to_thread.run_sync(work, limiter=threads)
    return result

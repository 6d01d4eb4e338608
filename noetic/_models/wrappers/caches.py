"""Where `Cached` keeps replies."""

from __future__ import annotations

import logging
import os
import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar, runtime_checkable

import anyio

from noetic._values import bounds
from noetic._values.errors import ConfigError
from noetic._values.sqlite_files import FileFormat, SQLiteFile

T = TypeVar("T")

_FORMAT = FileFormat(
    noun="cache",
    application_id=b"noeC",
    version=1,
    schema=("CREATE TABLE replies (key TEXT PRIMARY KEY, entry TEXT NOT NULL)",),
    error=lambda problem, hint: ConfigError(problem, code="INVALID_CACHE", hint=hint),
)


@runtime_checkable
class Cache(Protocol):
    """A store of texts by key. It may forget any of them."""

    async def load(self, key: str, /) -> str | None:
        """Give the entry, or `None`."""
        ...

    async def store(self, key: str, entry: str, /) -> None:
        """Keep the entry, in place of any with that key."""
        ...


class MemoryCache:
    """Keeps the `max_entries` replies that were used last."""

    def __init__(self, *, max_entries: int = 1024) -> None:
        self._most = bounds.count(max_entries, "max_entries")
        self._entries: OrderedDict[str, str] = OrderedDict()
        self._lock = threading.Lock()

    async def load(self, key: str, /) -> str | None:
        """Give the entry, or `None`."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    async def store(self, key: str, entry: str, /) -> None:
        """Keep the entry."""
        with self._lock:
            self._entries[key] = entry
            self._entries.move_to_end(key)
            if len(self._entries) > self._most:
                self._entries.popitem(last=False)


class SQLiteCache:
    """Keeps the newest `max_entries` replies in a file, which processes can share.

    A write that fails, as on a full disk, is logged and does not lose the reply.
    """

    def __init__(self, path: str | os.PathLike[str], *, max_entries: int = 100_000) -> None:
        self._file = SQLiteFile(_FORMAT, path)
        self._most = bounds.count(max_entries, "max_entries")
        self._lock = threading.Lock()

    async def load(self, key: str, /) -> str | None:
        """Give the entry, or `None`."""
        query = "SELECT entry FROM replies WHERE key = ?"
        row = await self._transact(lambda db: db.execute(query, (key,)).fetchone(), writes=False)
        return None if row is None else str(row[0])

    async def store(self, key: str, entry: str, /) -> None:
        """Keep the entry."""

        def work(db: sqlite3.Connection) -> None:
            added = db.execute("REPLACE INTO replies VALUES (?, ?)", (key, entry))
            oldest_kept = (added.lastrowid or 0) - self._most + 1
            db.execute("DELETE FROM replies WHERE rowid < ?", (oldest_kept,))

        try:
            await self._transact(work, writes=True)
        except ConfigError as error:
            logging.getLogger("noetic").warning("A reply was not cached. %s", error)

    async def _transact(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T:
        def transact() -> T:
            path = self._file.path
            with self._lock:
                with suppress(OSError):  # Opening it then says what is wrong.
                    if not path.exists():
                        path.parent.mkdir(parents=True, exist_ok=True)
                        path.touch(0o600)
                return self._file.transact(work, writes=writes)

        return await anyio.to_thread.run_sync(transact)

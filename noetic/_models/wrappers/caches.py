"""Where `Cached` keeps replies."""

from __future__ import annotations

import logging
import os
import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol, runtime_checkable

import anyio

from noetic._values import bounds
from noetic._values.errors import ConfigError

_APPLICATION_ID = int.from_bytes(b"noeC")
_VERSION = 1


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
        self._path = Path(path).absolute()
        self._most = bounds.count(max_entries, "max_entries")
        self._lock = threading.Lock()

    async def load(self, key: str, /) -> str | None:
        """Give the entry, or `None`."""
        return await anyio.to_thread.run_sync(self._load, key)

    async def store(self, key: str, entry: str, /) -> None:
        """Keep the entry."""
        try:
            await anyio.to_thread.run_sync(self._store, key, entry)
        except ConfigError as error:
            logging.getLogger("noetic").warning("A reply was not cached. %s", error)

    def _load(self, key: str) -> str | None:
        with self._opened() as database:
            row = database.execute("SELECT entry FROM replies WHERE key = ?", (key,)).fetchone()
        return None if row is None else str(row[0])

    def _store(self, key: str, entry: str) -> None:
        with self._opened() as database:
            added = database.execute("REPLACE INTO replies VALUES (?, ?)", (key, entry))
            oldest_kept = (added.lastrowid or 0) - self._most + 1
            database.execute("DELETE FROM replies WHERE rowid < ?", (oldest_kept,))

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if not self._path.exists():
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    self._path.touch(0o600)
                with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
                    self._prepare(database)
                    yield database
        except (sqlite3.Error, OSError) as error:
            raise self._unusable(str(error)) from error

    def _prepare(self, database: sqlite3.Connection) -> None:
        marks = (
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        )
        application, version, tables = database.execute(marks).fetchone()
        if not application and not tables:
            database.executescript(
                f"BEGIN IMMEDIATE; PRAGMA application_id = {_APPLICATION_ID}; "
                f"PRAGMA user_version = {_VERSION}; "
                "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, entry TEXT NOT NULL); "
                "COMMIT"
            )
        elif application != _APPLICATION_ID:
            raise self._unusable("it is some other database")
        elif version > _VERSION:
            raise self._unusable(f"a newer noetic wrote it, in version {version} of the format")

    def _unusable(self, reason: str) -> ConfigError:
        return ConfigError(
            f"The cache {self._path} cannot be used: {reason}.",
            code="INVALID_CACHE",
            hint="Give SQLiteCache another path.",
        )

"""A store in one SQLite file."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import anyio

from noetic._values import bounds
from noetic._values.bounds import Duration
from noetic._values.errors import StoreError

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"noeS")
_VERSION = 1
_SCHEMA = (
    "CREATE TABLE texts (key TEXT PRIMARY KEY, text TEXT NOT NULL)",
    "CREATE TABLE entries (id INTEGER PRIMARY KEY, key TEXT NOT NULL, text TEXT NOT NULL)",
    "CREATE INDEX entries_by_key ON entries (key, id)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
)


class SQLiteStore:
    """Keeps chats and layers' state in a file of its own, which processes may share.

    Each write is on disk when it returns. Nothing stays open, so there is nothing to close.

    Args:
        path: The file. It is made on first use, in a folder that must exist.
        timeout: How long to wait for another writer.
    """

    def __init__(self, path: str | os.PathLike[str], *, timeout: Duration = 10) -> None:
        self._path = Path(path).absolute()
        self._timeout = bounds.seconds(timeout, "The store's timeout")

    async def load(self, key: str, /) -> str | None:
        """Give the key's text, if it has one."""
        return await self._transact(lambda db: _text(db, key), writes=False)

    async def swap(self, key: str, expected: str | None, text: str | None, /) -> str | None:
        """Set the text (`None` deletes it) if it is `expected` now. Give what it then is."""

        def work(db: sqlite3.Connection) -> str | None:
            if (found := _text(db, key)) != expected:
                return found
            if text is None:
                db.execute("DELETE FROM texts WHERE key = ?", (key,))
            else:
                db.execute("REPLACE INTO texts VALUES (?, ?)", (key, text))
            return text

        return await self._transact(work, writes=True)

    async def entries(self, key: str, /) -> Sequence[str]:
        """Give the key's list, oldest first."""
        query = "SELECT text FROM entries WHERE key = ? ORDER BY id"
        return await self._transact(
            lambda db: [text for (text,) in db.execute(query, (key,))], writes=False
        )

    async def append(self, key: str, entries: Sequence[str], /) -> None:
        """Add to the key's list."""
        query = "INSERT INTO entries (key, text) VALUES (?, ?)"
        rows = [(key, entry) for entry in entries]
        await self._transact(lambda db: db.executemany(query, rows).rowcount, writes=True)

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self._path)!r})"

    async def _transact(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T:
        def transact() -> T:
            with closing(sqlite3.connect(self._path, self._timeout, isolation_level=None)) as db:
                is_new = not db.execute("PRAGMA user_version").fetchone()[0]
                db.execute("BEGIN IMMEDIATE" if writes or is_new else "BEGIN")
                self._prepare(db)
                result = work(db)
                db.execute("COMMIT")
                return result

        try:
            return await anyio.to_thread.run_sync(transact)
        except sqlite3.Error as error:
            raise StoreError(
                f"The store {self._path} cannot be used: {error}. Check the path, its "
                "permissions, the free space, and that no other program holds it."
            ) from error

    def _prepare(self, db: sqlite3.Connection) -> None:
        (application,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if not application and not db.execute("SELECT 1 FROM sqlite_master").fetchall():
            for statement in _SCHEMA:
                db.execute(statement)
        elif application != _APPLICATION_ID:
            raise StoreError(f"{self._path} is not a noetic store. Give the store its own file.")
        elif version > _VERSION:
            raise StoreError(
                f"The store {self._path} has format {version}, and this release reads up to "
                f"{_VERSION}. Upgrade noetic."
            )


def _text(db: sqlite3.Connection, key: str) -> str | None:
    rows = db.execute("SELECT text FROM texts WHERE key = ?", (key,)).fetchall()
    return str(rows[0][0]) if rows else None

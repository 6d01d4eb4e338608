"""Opening a journal's SQLite file, and saying what is wrong when that fails."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from noetic._values.errors import JournalError

APPLICATION_ID = 0x6E6F6574  # "noet"
SCHEMA_VERSION = 1
_SMALLEST_DATABASE = 512

_SCHEMA = (
    "CREATE TABLE runs (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, claim TEXT)",
    "CREATE TABLE entries (run INTEGER NOT NULL, key TEXT NOT NULL, text TEXT NOT NULL,"
    " crc INTEGER NOT NULL, UNIQUE (run, key))",
    "CREATE INDEX findable ON entries (key) WHERE key >= 'a'",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)


def connect(path: Path, *, synced: bool, create: bool) -> sqlite3.Connection | None:
    """Give `None` for a journal that is not there yet. A file of another kind is never written."""
    size = path.stat().st_size if path.exists() else 0
    if not size and not create:
        return None
    if 0 < size < _SMALLEST_DATABASE:  # SQLite would take a file of one byte for an empty one.
        raise _not_a_journal(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    # So that a damaged text fails its checksum, and is not quoted in an error.
    database.text_factory = lambda data: data.decode(errors="replace")
    try:
        is_set_up = _is_set_up(database, path)
        if not is_set_up and not create:
            database.close()
            return None
        # Small pages waste less room on the ends of texts. On macOS only fullfsync is a real sync.
        # A short log is soon written over, which syncs faster than one that grows.
        database.executescript(
            "PRAGMA page_size = 1024; PRAGMA secure_delete = ON; PRAGMA fullfsync = ON;"
            "PRAGMA wal_autocheckpoint = 250;"
            f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}"
        )
        if not is_set_up:
            database.execute("PRAGMA journal_mode = WAL")
            with transaction(database):
                for statement in () if _is_set_up(database, path) else _SCHEMA:
                    database.execute(statement)
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


def is_busy(error: Exception) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def explained(error: Exception, path: Path) -> JournalError:
    if _code(error) == sqlite3.SQLITE_NOTADB:
        return _not_a_journal(path)
    if is_busy(error):
        problem = "is locked by another program. Close that, or raise lock_timeout"
    elif _code(error) == sqlite3.SQLITE_CORRUPT:
        problem = "is corrupt. Restore it from a backup"
    elif _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        problem = f"cannot be written ({error}). If the disk is full, free some room and resume"
    else:
        problem = f"cannot be used ({error}). Check the path and its permissions"
    return JournalError(f"The journal {path} {problem}.")


def _is_set_up(database: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application, version, tables) == (0, 0, 0):
        return False
    if application != APPLICATION_ID:
        raise _not_a_journal(path)
    if version > SCHEMA_VERSION:
        raise JournalError(
            f"The journal {path} is in format {version}, and this release reads up to "
            f"{SCHEMA_VERSION}. Upgrade noetic."
        )
    return True


def _code(error: Exception) -> int:
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF


def _not_a_journal(path: Path) -> JournalError:
    return JournalError(f"The file {path} is not a journal, and was left alone. Use another path.")

"""The journal's SQLite file: its tables, and how it is kept open."""

from __future__ import annotations

import sqlite3

from noetic._values.errors import JournalError
from noetic._values.sqlite_files import FileFormat, SQLiteFile

FORMAT = FileFormat(
    noun="journal",
    application_id=b"noet",
    version=1,
    schema=(
        "CREATE TABLE runs (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, claim TEXT)",
        "CREATE TABLE entries (run INTEGER NOT NULL, key TEXT NOT NULL, text TEXT NOT NULL,"
        " crc INTEGER NOT NULL, UNIQUE (run, key))",
        "CREATE INDEX findable ON entries (key) WHERE key >= 'a'",
    ),
    error=lambda problem, hint: JournalError(f"{problem} {hint}"),
)


def connect(file: SQLiteFile, *, synced: bool, create: bool) -> sqlite3.Connection | None:
    """Give `None` for a journal that is not there yet."""
    if not create and not file.size():
        return None
    database = file.connect(timeout=0)
    # So that a damaged text fails its checksum, and is not quoted in an error.
    database.text_factory = lambda data: data.decode(errors="replace")
    try:
        is_set_up = file.is_set_up(database)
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
            database.execute("PRAGMA auto_vacuum = FULL")  # So that packing shrinks the file.
            database.execute("PRAGMA journal_mode = WAL")
            file.set_up(database)
    except BaseException:
        database.close()
        raise
    return database

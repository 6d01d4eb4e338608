"""The records of a run at rest, compressed into one row, since they are much alike."""

import json
import sqlite3
import zlib
from collections.abc import Mapping

PACK = "*"
# Fewer entries save too little. More characters would hold up other runs' commits.
_FEWEST_ENTRIES = 64
_MOST_CHARACTERS = 4_000_000
# Entries whose keys can be searched for stay in rows of their own.
_PACKED = "FROM entries WHERE run = ? AND key < 'a'"


def checksum(key: object, text: object) -> int:
    """SQLite would not notice a changed byte inside a text."""
    return zlib.crc32(text if isinstance(text, bytes) else f"{key}\n{text}".encode())


def pack(database: sqlite3.Connection, run: int) -> None:
    count, size = database.execute(
        f"SELECT count(*), sum(length(text)) {_PACKED}", [run]
    ).fetchone()
    if count < _FEWEST_ENTRIES or size > _MOST_CHARACTERS:
        return
    rows = database.execute(f"SELECT key, text, crc {_PACKED}", [run]).fetchall()
    if any(key == PACK or crc != checksum(key, text) for key, text, crc in rows):
        return  # Damage must stay where a reader will find it.
    data = zlib.compress(json.dumps({key: text for key, text, _ in rows}).encode())
    database.execute(f"DELETE {_PACKED}", [run])
    _insert(database, run, {PACK: data})


def unpack(database: sqlite3.Connection, run: int) -> None:
    where = "FROM entries WHERE run = ? AND key = ?"
    for (data,) in database.execute(f"SELECT text {where}", [run, PACK]).fetchall():
        database.execute(f"DELETE {where}", [run, PACK])
        _insert(database, run, unpacked(data))


def unpacked(data: bytes) -> dict[str, str]:
    entries: dict[str, str] = json.loads(zlib.decompress(data))
    return entries


def _insert(database: sqlite3.Connection, run: int, entries: Mapping[str, str | bytes]) -> None:
    rows = ((run, key, text, checksum(key, text)) for key, text in entries.items())
    database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", rows)

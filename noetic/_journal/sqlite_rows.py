"""A run's entries as rows of the journal's SQLite file.

Each run has a range of row numbers, and its owner remembers which key is where. So the file needs
no index of keys, and recording a step changes one page, not two.
"""

from __future__ import annotations

import itertools
import json
import sqlite3
import zlib
from collections.abc import Mapping

from noetic._journal.book import damaged

FINDABLE = "key >= '?' AND key < '@'"
_BITS = 28
_OWN = f"FROM entries WHERE place >= ?1 << {_BITS} AND place < (?1 + 1) << {_BITS}"
_PACKED = f"{_OWN} AND NOT ({FINDABLE})"
# More would hold up other runs' commits.
_MOST_CHARACTERS_PACKED = 4_000_000

# Each does nothing unless the claim still stands.
_CLAIMED = "FROM runs WHERE number = ? AND claim = ?"
_PUT = f"INSERT OR REPLACE INTO entries SELECT ?, ?, ?, ? {_CLAIMED}"
_DELETE = f"DELETE FROM entries WHERE place = ? AND EXISTS (SELECT 1 {_CLAIMED})"


def read(database: sqlite3.Connection, run_id: str) -> dict[str, str]:
    query = (
        f"SELECT key, text, crc FROM runs JOIN entries ON place >= number << {_BITS}"
        f" AND place < (number + 1) << {_BITS} WHERE id = ?1"
        " UNION ALL SELECT NULL, data, crc FROM runs JOIN packs ON run = number WHERE id = ?1"
    )
    entries: dict[str, str] = {}
    for key, text, crc in database.execute(query, [run_id]).fetchall():
        if crc != _checksum(key, text):
            raise damaged(run_id, key or "pack")
        entries |= _unpacked(text) if key is None else {key: text}
    return entries


def find(database: sqlite3.Connection, key: str) -> dict[str, str]:
    query = (
        f"SELECT id, text, crc FROM entries JOIN runs ON number = place >> {_BITS}"
        f" WHERE {FINDABLE} AND key = ?"
    )
    rows = database.execute(query, [key]).fetchall()
    # A damaged text is given as an empty one, so that one run does not hide the others.
    return {str(id): text if crc == _checksum(key, text) else "" for id, text, crc in rows}


def is_empty(database: sqlite3.Connection, run: int) -> bool:
    query = f"SELECT 1 {_OWN} UNION ALL SELECT 1 FROM packs WHERE run = ?1 LIMIT 1"
    return not database.execute(query, [run]).fetchall()


def erase(database: sqlite3.Connection, run: int) -> None:
    database.execute(f"DELETE {_OWN}", [run])
    database.execute("DELETE FROM packs WHERE run = ?", [run])


def pack(database: sqlite3.Connection, run: int) -> None:
    """Compress a run at rest into one row, less the entries that can be searched for."""
    (size,) = database.execute(f"SELECT sum(length(text)) {_PACKED}", [run]).fetchone()
    if not size or size > _MOST_CHARACTERS_PACKED:
        return
    rows = database.execute(f"SELECT key, text, crc {_PACKED}", [run]).fetchall()
    if any(crc != _checksum(key, text) for key, text, crc in rows):
        return  # Damage must stay where a reader will find it.
    entries = {key: text for key, text, _ in rows}
    data = zlib.compress(json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode())
    database.execute(f"DELETE {_PACKED}", [run])
    database.execute("INSERT INTO packs VALUES (?, ?, ?)", [run, data, _checksum(None, data)])


class Rows:
    """Writes the rows of a claimed run. Make it in a transaction, since it unpacks the run."""

    def __init__(self, database: sqlite3.Connection, run: int, token: str) -> None:
        self._database, self._run, self._token = database, run, token
        packed = database.execute("SELECT data FROM packs WHERE run = ?", [run]).fetchall()
        database.execute("DELETE FROM packs WHERE run = ?", [run])
        self._places: dict[str, int] = dict(database.execute(f"SELECT key, place {_OWN}", [run]))
        taken = set(self._places.values())
        self._new_places = (place for place in itertools.count(run << _BITS) if place not in taken)
        self._freed: list[int] = []
        for (data,) in packed:
            self.write(_unpacked(data))

    def write(self, entries: Mapping[str, str | None]) -> bool:
        """Say whether the claim still stands. Call `committed` once the write is."""
        execute, run, token = self._database.execute, self._run, self._token
        has_changed = False
        for key, text in entries.items():
            if (place := self._places.get(key)) is None:
                place = self._freed.pop() if self._freed else next(self._new_places)
                self._places[key] = place
            if text is None:
                cursor = execute(_DELETE, (place, run, token))
            else:
                cursor = execute(_PUT, (place, key, text, _checksum(key, text), run, token))
            has_changed = cursor.rowcount > 0
        return has_changed or bool(execute(f"SELECT 1 {_CLAIMED}", (run, token)).fetchall())

    def committed(self, entries: Mapping[str, str | None]) -> None:
        """Use the places of deleted rows again, so that an endless run stays in its range."""
        for key, text in entries.items():
            if text is None:
                self._freed.append(self._places.pop(key))


def _checksum(key: object, text: object) -> int:
    """SQLite would not notice a changed byte inside a text."""
    return zlib.crc32(text if isinstance(text, bytes) else f"{key}\n{text}".encode())


def _unpacked(data: bytes) -> dict[str, str]:
    entries: dict[str, str] = json.loads(zlib.decompress(data))
    return entries

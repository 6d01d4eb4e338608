"""Which entries of a run its fork keeps."""

from __future__ import annotations

import re

from noetic._journal import format
from noetic._journal.book import Book
from noetic._journal.format import Record, StoredSummary, segments
from noetic._steps.base import path_segment
from noetic._values.errors import JournalError


def kept_by_fork(book: Book, step: str | None) -> list[str]:
    """Keep what came before the step, and what ran beside it in other parallel paths."""
    records, summaries = book.records(), book.summaries()
    own = (format.START, format.OUTLINE, format.FOLLOWS)
    keys = [key for key in book.entries if key.startswith(own)]
    if step is None:
        return [*keys, *records, *summaries]
    entries: dict[str, Record | StoredSummary] = {**records, **summaries}
    path = _path_of(step, book, list(entries))
    first = min(entry.n for key, entry in entries.items() if _is_within(key, path))
    # Once a channel has been read, another path's later work may depend on this step.
    has_crossed = any(r.kind == "receive" and r.n >= first for r in records.values())
    has_crossed |= any(s.changes.received and s.n >= first for s in summaries.values())
    return keys + [
        key
        for key, entry in entries.items()
        if entry.n < first or (not has_crossed and _is_beside(key, path))
    ]


def _path_of(step: str, book: Book, paths: list[str]) -> str:
    """Take a path as it is, and an id as the first step that had it."""
    if step.startswith("/") and any(_is_within(path, step) for path in paths):
        return step
    wanted = re.compile(rf"/{re.escape(path_segment(step))}#\d+")
    for path in paths:
        if found := wanted.search(path):
            return path[: found.end()]
    raise JournalError(
        f"The run {book.run_id!r} has recorded nothing at {step!r}. Give a step's id, or a path "
        "from journal.inspect. A pure step is never recorded: name the step after it."
    )


def _is_within(key: str, path: str) -> bool:
    return key.startswith(path) and key[len(path) : len(path) + 1] in ("", "/", "[", "@", "!")


def _is_beside(key: str, path: str) -> bool:
    pairs = zip(segments(key), segments(path), strict=False)
    return next((one[0] == other[0] == "[" for one, other in pairs if one != other), False)

"""Forgetting the failure that ended a run, so that resuming tries that step again."""

from __future__ import annotations

import re
from dataclasses import replace

from noetic._journal.book import Book
from noetic._journal.format import Record, dump
from noetic._runtime.decision_budgets import CUT_SHORT
from noetic._values.errors import BudgetExceeded, InvalidOutput, ModelRefused, NoeticError, RaceLost

_KEYED_FAILURE = re.compile(r"^(/@key:.*)!\d+$")


def without_failure(book: Book, error: BaseException) -> dict[str, str | None]:
    """Give the writes that drop every record that the error passed through."""
    records, causes = book.records(), _causes(error)
    places = {cause.path for cause in causes}
    dropped = {
        path: record
        for path, record in records.items()
        if record.failure is not None and record.failure.path in places
    }
    # These replies were recorded whole, and then found to be of no use.
    for cause in causes:
        if isinstance(cause, InvalidOutput | ModelRefused | BudgetExceeded):
            for path in _replies(records, cause.path)[-1:]:
                if not isinstance(cause, BudgetExceeded) or _was_cut(records[path]):
                    dropped[path] = records[path]
    for path, record in records.items():
        loop, is_verdict, _ = path.rpartition("/@on_error#")
        if is_verdict and any(p.startswith(loop) and r.n < record.n for p, r in dropped.items()):
            dropped[path] = record
    writes: dict[str, str | None] = dict.fromkeys(dropped)
    for path, record in dropped.items():
        writes[f"{path}/@budget#0"] = None  # The budget may be another one by then.
        if record.started:  # It is `at_most_once`, so only a person may have it run again.
            writes[_KEYED_FAILURE.sub(r"\1", path)] = dump(_in_doubt(record))
    return writes


def _replies(records: dict[str, Record], step_path: str | None) -> list[str]:
    return [
        path
        for path, record in records.items()
        if record.kind in ("model", "decision")
        and step_path in (path, path.rpartition("/@")[0])
        and record.failure is None
    ]


def _was_cut(reply: Record) -> bool:
    reasons = [each.get("reason") for each in reply.value.get("judgements", {}).values()]
    return reply.value.get("stop_reason") == "length" or CUT_SHORT.reason in reasons


def _in_doubt(record: Record) -> Record:
    """One more start makes a new request, so that an earlier answer of "fail" does not stand."""
    return replace(record, starts=record.started + 1, started=0, failure=None, changes=None)


def _causes(error: BaseException) -> list[NoeticError]:
    seen: dict[int, BaseException] = {}
    pending: list[BaseException | None] = [error]
    while pending:
        if (cause := pending.pop()) is not None and id(cause) not in seen:
            seen[id(cause)] = cause
            pending.append(cause.__cause__ or cause.__context__)
            if isinstance(cause, RaceLost):
                pending += cause.errors
            elif isinstance(cause, BaseExceptionGroup):
                pending += cause.exceptions
    return [cause for cause in seen.values() if isinstance(cause, NoeticError)]

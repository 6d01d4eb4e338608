"""Answers to a stored run's requests."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from noetic._journal.book import Book
from noetic._journal.format import ANSWERS, REQUESTS, Record
from noetic._runtime.pauses import request_id
from noetic._values.codec import jsonable
from noetic._values.errors import InvalidAnswer
from noetic._values.extras import needs_extra
from noetic._values.pauses import PauseRequest


def open_requests(book: Book) -> dict[str, PauseRequest]:
    """Give the requests that the run has not gone past, by id."""
    requests = book.get(REQUESTS, list[PauseRequest]) or ()
    return {request.id: request for request in requests if request.path not in book.entries}


def stored_answers(book: Book) -> dict[str, Any]:
    """Give the answers that `journal.answer` took and no resume has used."""
    waiting = open_requests(book)
    return {id: a for id, a in (book.get(ANSWERS, dict[str, Any]) or {}).items() if id in waiting}


def check_ids(book: Book, answers: Mapping[str, object]) -> None:
    """Refuse an answer that would be ignored. Giving the same one twice does no harm."""
    waiting = open_requests(book)
    for id, answer in answers.items():
        if id in waiting:
            continue
        path = next((path for path in book.paths() if request_id(path) == id), None)
        if path is None:
            raise InvalidAnswer(
                f"The run {book.run_id!r} has no request {id!r}. "
                f"It waits for: {', '.join(waiting) or 'nothing'}."
            )
        if book.load(path, Record).value not in _readings(answer):
            raise InvalidAnswer(
                f"The request {id} already has another answer. Fork the run to change it.",
                path=path,
            )


def fitted(answer: object, request: PauseRequest) -> object:
    """Give the answer as JSON that fits the request's schema, for which no steps are needed."""
    with needs_extra("cli"):
        from jsonschema import Draft202012Validator as Validator  # type: ignore[import-untyped]
        from jsonschema.exceptions import best_match  # type: ignore[import-untyped]

    validator = Validator(request.schema, format_checker=Validator.FORMAT_CHECKER)
    problem = "JSON cannot hold it"
    # Only a true boolean approves, not the text "true".
    for reading in _readings(answer)[: 1 if request.kind == "approval" else 2]:
        if (error := best_match(validator.iter_errors(reading))) is None:
            return reading
        problem = error.message
    raise InvalidAnswer(
        f"The answer to request {request.id} does not fit: {problem}.", path=request.path
    )


def _readings(answer: object) -> list[Any]:
    readings = []
    with suppress(ValueError):
        readings.append(jsonable(answer))
        if isinstance(answer, str):
            readings.append(json.loads(answer))
    return readings

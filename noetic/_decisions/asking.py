"""What the deciders that call a server share."""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import anyio

from noetic._values.answers import Refusal
from noetic._values.codec import JsonObject
from noetic._values.deciding import DecisionRequest, Distribution
from noetic._values.errors import ModelError
from noetic._values.questions import AnyQuestion

T = TypeVar("T")
Job = TypeVar("Job")
Judgement: TypeAlias = Distribution | Refusal

NO_ANSWER = "The model gave no answer to this question."
# A question may carry thousands of examples, for a model that trains on them.
_EXAMPLES_SHOWN = 3


class Unusable(Exception):
    """An answer cannot be used. The message is the reason of its `Refusal`."""


def batches(
    request: DecisionRequest, most: int, size: Callable[[AnyQuestion], int] = lambda _: 1
) -> list[DecisionRequest]:
    """Split the questions, in order, into requests whose sizes add up to at most `most`."""
    groups: list[dict[str, AnyQuestion]] = []
    room = 0
    for name, question in request.questions.items():
        if size(question) > room:
            groups.append({})
            room = most
        groups[-1][name] = question
        room -= size(question)
    return [replace(request, questions=group) for group in groups]


async def gathered(
    work: Callable[[Job], Awaitable[T]], jobs: Sequence[Job]
) -> list[T | ModelError]:
    """Do the jobs at once. A `ModelError` takes its job's place; any other error stops all."""
    results: list[Any] = [None] * len(jobs)
    failures: list[Exception] = []

    async def do(index: int) -> None:
        try:
            results[index] = await work(jobs[index])
        except ModelError as error:
            results[index] = error
        except Exception as error:
            failures.append(error)
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for index in range(len(jobs)):
            group.start_soon(do, index)
    if failures:
        raise failures[0]
    return results


def judged_data(request: DecisionRequest) -> JsonObject:
    return {"input": request.input} | ({"context": request.context} if request.context else {})


def described(question: AnyQuestion) -> list[str | None]:
    """Give each outcome's description, with its first few examples."""
    return [
        joined([text, examples and f"Examples: {_quoted(examples[:_EXAMPLES_SHOWN])}"], " ") or None
        for text, examples in zip(question.descriptions, question.examples, strict=True)
    ]


def joined(parts: Iterable[object], separator: str = "\n") -> str:
    return separator.join(str(part) for part in parts if part)


def probability(given: object) -> float:
    if isinstance(given, bool) or not isinstance(given, int | float) or not 0 <= given <= 1:
        raise Unusable(f"The model gave {given!r:.60} for a probability.")
    return float(given)


def weights(given: object, keys: Sequence[str]) -> list[float]:
    """Read a number for each key. Keys may be left out only when the rest account for all."""
    if not isinstance(given, Mapping):
        raise Unusable(f"The model gave {given!r:.60} in place of probabilities.")
    if unknown := [key for key in given if key not in keys]:
        raise Unusable(f"The model named {unknown[0]!r:.60}, which is not one of the outcomes.")
    read = [probability(given.get(key, 0)) for key in keys]
    if not any(read):
        raise Unusable("The model gave no weight to any outcome.")
    if len(given) < len(keys) and sum(read) < 0.9:
        raise Unusable("The model left out outcomes that may hold much of the probability.")
    return read


def normalised(shares: Sequence[float]) -> tuple[float, ...]:
    total = sum(shares)
    return tuple(share / total for share in shares)


def _quoted(texts: Iterable[str]) -> str:
    return ", ".join(json.dumps(text, ensure_ascii=False) for text in texts)

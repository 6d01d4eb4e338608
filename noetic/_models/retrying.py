"""Trying a failed model call again: the one mechanism behind every model's `retry`."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

import anyio

from noetic._models.prices import total
from noetic._values.calls import Delta, ModelCall
from noetic._values.errors import ModelError, NoeticError
from noetic._values.retry import RetryPolicy
from noetic._values.usage import Usage

T = TypeVar("T")

TRANSIENT_FAULTS = RetryPolicy(3, max_delay=4.0, on=ModelError)
# A server that asks for a longer wait than this is not waited for.
_LONGEST_RETRY_AFTER = 120.0
_jitter = random.SystemRandom()


async def retrying(
    work: Callable[[], Awaitable[T]], policy: RetryPolicy | None, call: ModelCall
) -> T:
    wasted = Wasted()
    attempt = 1
    while True:
        try:
            return wasted.added_to(await work())
        except Exception as error:
            wasted.note(error)
            delay = _delay(error, policy, attempt)
            if delay is None:
                if attempt > 1 and isinstance(error, ModelError):
                    error.add_note(f"This was attempt {attempt}.")
                raise
            await discard(call)
            if call.on_retry is not None:
                call.on_retry(attempt, delay, error)
        await anyio.sleep(delay)
        attempt += 1


async def discard(call: ModelCall) -> None:
    if call.on_delta is not None:
        await call.on_delta(Delta("discard"))


class Wasted:
    """What failed attempts cost. It joins the usage of the reply, or of the last error."""

    def __init__(self) -> None:
        self._usage: Usage | None = None

    def note(self, error: Exception) -> None:
        if isinstance(error, ModelError):
            error.usage = self._usage = self._plus(error.usage) if error.usage else self._usage

    def added_to(self, reply: T) -> T:
        paid: Any = reply
        return reply if self._usage is None else replace(paid, usage=self._plus(paid.usage))

    def _plus(self, usage: Usage) -> Usage:
        return usage if self._usage is None else total(self._usage, usage)


def _delay(error: Exception, policy: RetryPolicy | None, attempt: int) -> float | None:
    if policy is None or attempt >= policy.max_attempts or not isinstance(error, policy.on):
        return None
    if isinstance(error, NoeticError) and not (isinstance(error, ModelError) and error.retryable):
        return None
    if isinstance(error, ModelError) and error.retry_after is not None:
        # Callers that were all told the same time must not all return at once, nor early.
        asked = error.retry_after
        return asked * _jitter.uniform(1, 1.1) if asked <= _LONGEST_RETRY_AFTER else None
    return policy.delay(attempt) * _jitter.uniform(0.75, 1)

"""Checks of the numbers that users pass."""

import math
from datetime import timedelta
from typing import TypeAlias

from noetic._values.errors import ConfigError

Duration: TypeAlias = float | timedelta


def seconds(duration: Duration, name: str, *, allow_zero: bool = False) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not _is_number(value) or not 0 <= value < math.inf or (value == 0 and not allow_zero):
        least = "0 or more" if allow_zero else "above 0"
        raise ConfigError(
            f"{name} is {duration!r}.",
            code="INVALID_DURATION",
            hint=f"Give seconds or a timedelta, finite and {least}.",
        )
    return float(value)


def optional_seconds(duration: Duration | None, name: str) -> float | None:
    return None if duration is None else seconds(duration, name)


def count(value: int, name: str, *, least: int = 1) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise ConfigError(
            f"{name} is {value!r}.",
            code="INVALID_BOUND",
            hint=f"Give a whole number, at least {least}.",
        )
    return value


def optional_count(value: int | None, name: str) -> int | None:
    return None if value is None else count(value, name)


def probability(value: float, name: str) -> float:
    if not _is_number(value) or not 0 <= value <= 1:
        raise ConfigError(
            f"{name} is {value!r}.", code="INVALID_PROBABILITY", hint="Give a number from 0 to 1."
        )
    return value


def one_of(value: object, name: str, *allowed: str) -> None:
    if value not in allowed:
        raise ConfigError(
            f"{name} is {value!r}.",
            code="INVALID_OPTION",
            hint=f"Give one of {', '.join(map(repr, allowed))}.",
        )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)

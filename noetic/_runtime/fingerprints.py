"""Digests of what an effect was given, which are the same in every process."""

from __future__ import annotations

import hashlib
import json
from collections import deque
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from noetic._runtime.effects import Effect
from noetic._runtime.storable import fields_of

# The fields of a request that count, where not all do. A change is reported by the field's name.
_PARTS = {
    "model": ("items", "instructions", "tools", "output", "params"),
    "decision": ("input", "instructions", "context"),
    "pause": ("prompt", "details"),
}
_PART_LENGTH = 8
_WRITTEN_AS_TEXT = (date, time, timedelta, Decimal, UUID, PurePath, complex, range)


def fingerprint(effect: Effect[Any]) -> str:
    """Digest the effect's request. Take it before the effect, which may change its input."""
    if (parts := _PARTS.get(effect.kind)) is None:
        return "" if effect.request is None else digest(effect.request)
    return "".join(digest(getattr(effect.request, part))[:_PART_LENGTH] for part in parts)


def what_changed(kind: str, before: str, now: str) -> str:
    """Name the parts of the request in which two fingerprints differ."""
    changed = [
        "conversation" if part == "items" else part
        for index, part in enumerate(_PARTS.get(kind, ()))
        if before[(at := index * _PART_LENGTH) : at + _PART_LENGTH] != now[at : at + _PART_LENGTH]
    ]
    return " and ".join(changed) or "input"


def digest(value: object, length: int = 16) -> str:
    """An object that is not data counts as a blank, so it matches any other such object."""
    try:
        text = json.dumps(_canonical(value))
    except (RecursionError, ValueError):  # It contains itself, or a number too long to write.
        text = ""
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _canonical(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | deque):
        return [_canonical(each) for each in value]
    if isinstance(value, Mapping):
        pairs = [(json.dumps(_canonical(key)), _canonical(each)) for key, each in value.items()]
        return dict(sorted(pairs, key=lambda pair: pair[0]))
    if isinstance(value, set | frozenset):
        return sorted(json.dumps(_canonical(each)) for each in value)
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, bytes | bytearray):
        return hashlib.sha256(value).hexdigest()
    if (fields := fields_of(value)) is not None:
        # Leaving these out lets a class gain an optional field under a stored run.
        return {n: _canonical(fields[n]) for n in sorted(fields) if fields[n] is not None}
    is_url = type(value).__module__ == "pydantic.networks"
    return str(value) if is_url or isinstance(value, _WRITTEN_AS_TEXT) else {}

"""Which part of a conversation a provider already holds, so that only the rest is sent."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from noetic._values.items import Item, Message, Reasoning, ToolCall

_MARK = "stored_response"


def marked(
    sent: Sequence[Item], reply: Sequence[Item], response_id: str, place: str
) -> tuple[Item, ...]:
    """Note on the reply's last item that the provider at `place` holds all up to there."""
    last = reply[-1] if reply else None
    if not isinstance(last, Message | Reasoning | ToolCall) or not response_id:
        return tuple(reply)
    mark = {"id": response_id, "digest": _digest([*sent, *reply], place)}
    return (*reply[:-1], replace(last, provider_data={**(last.provider_data or {}), _MARK: mark}))


def stored_part(items: Sequence[Item], place: str) -> tuple[str, int] | None:
    """Give the latest response's id and how many items it covers, if those are unchanged."""
    for length in range(len(items), 0, -1):
        if mark := (getattr(items[length - 1], "provider_data", None) or {}).get(_MARK):
            is_unchanged = mark.get("digest") == _digest(items[:length], place)
            return (mark["id"], length) if is_unchanged and length < len(items) else None
    return None


def _digest(items: Sequence[Item], place: str) -> str:
    # An item's repr leaves out its provider data.
    return hashlib.sha256(ascii([place, *items]).encode()).hexdigest()

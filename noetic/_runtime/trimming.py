"""Fitting history into a number of tokens, without parting a call from its result."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from noetic._values.errors import LimitExceeded
from noetic._values.items import Item, Message, Reasoning, ToolCall, ToolResult, estimate_tokens

# What is kept or dropped whole: a message, or a model's reply with the results of its calls.
Unit: TypeAlias = list[Item]


def units_of(items: Iterable[Item]) -> list[Unit]:
    """Group the items, less any call or result whose partner is missing."""
    units: list[Unit] = []
    waiting: Counter[str] = Counter()
    answered = _answered_calls(items := list(items))
    previous: Item | None = None
    for index, item in enumerate(items):
        if isinstance(item, ToolCall | ToolResult) and index not in answered:
            continue
        if not units or not (waiting or _is_same_reply(previous, item)):
            units.append([])
        units[-1].append(previous := item)
        if isinstance(item, ToolCall):
            waiting[item.id] += 1
        elif isinstance(item, ToolResult):
            waiting -= Counter([item.call_id])
    return units


def tokens_of(items: Iterable[Item]) -> int:
    return sum(map(estimate_tokens, items))


def first_kept(units: Sequence[Unit], room: int, most_items: int | None = None) -> int:
    """Give the index from which the units fit, beside the latest user message."""
    if not units:
        return 0
    task, start = _task(units), len(units) - 1
    always = kept_from(units, start)
    tokens, count = tokens_of(always), len(always)
    while start:
        if start - 1 != task:
            tokens, count = tokens + tokens_of(units[start - 1]), count + len(units[start - 1])
            if tokens > room or (most_items is not None and count > most_items):
                break
        start -= 1
    # Some providers refuse a conversation that opens with the model's own words.
    while task is not None and 0 < start < task and not _is_from_user(units[start]):
        start += 1
    return start


def kept_from(units: Sequence[Unit], start: int) -> list[Item]:
    task = _task(units)
    pinned = units[task] if task is not None and task < start else []
    return [*pinned, *itertools.chain.from_iterable(units[start:])]


def check_fit(kept: Sequence[Item], room: int) -> None:
    if (needed := tokens_of(kept)) > room:
        raise LimitExceeded(
            f"The instructions, the tools and the newest history need {needed - room} more tokens "
            "than the projection allows. Raise its token_budget, or send less."
        )


def _task(units: Sequence[Unit]) -> int | None:
    return next((i for i in reversed(range(len(units))) if _is_from_user(units[i])), None)


def _is_from_user(unit: Unit) -> bool:
    return isinstance(unit[0], Message) and unit[0].role == "user"


def _is_same_reply(previous: Item | None, item: Item) -> bool:
    if isinstance(previous, Message):
        return previous.role == "assistant" and isinstance(item, ToolCall | Reasoning)
    is_said = item.role == "assistant" if isinstance(item, Message) else True
    return isinstance(previous, Reasoning) and is_said


def _answered_calls(items: Sequence[Item]) -> set[int]:
    """Give the places of the pairs. Ids may be used again, so a result takes the latest call."""
    paired: set[int] = set()
    calls: dict[str, list[int]] = {}
    for index, item in enumerate(items):
        if isinstance(item, ToolCall):
            calls.setdefault(item.id, []).append(index)
        elif isinstance(item, ToolResult) and calls.get(item.call_id):
            paired |= {calls[item.call_id].pop(), index}
    return paired

"""A window on the conversation."""

from collections.abc import Sequence
from typing import Any, Unpack

from noetic._steps.context import Context
from noetic._steps.layer import Layer, LayerOptions
from noetic._values.items import Item, Message, ToolResult
from noetic.lowlevel import check_count

_REACH = 4


class History(Layer[None]):
    """Sends only the last `max_items` items, and the user message that they answer.

    It reaches back up to four times as far to start at that message. From further back, the
    message is sent without what came between. System messages are always sent.
    """

    def __init__(self, max_items: int = 40, **options: Unpack[LayerOptions]) -> None:
        options = {"id": "history", "slot": 275, **options}
        super().__init__(**options)
        self._most = check_count(max_items, "max_items of History", least=2)

    async def project_history(self, items: Sequence[Item], ctx: Context[Any]) -> Sequence[Item]:
        """Give the window."""
        start = len(items) - self._most
        if start <= 0:
            return items
        asked = next((i for i in range(start, -1, -1) if _is_from_user(items[i])), None)
        if asked is not None and len(items) - asked <= _REACH * self._most:
            return items[asked:]
        while start and not _opens_a_reply(items[start - 1], items[start]):
            start -= 1
        return items[start:] if asked is None else [items[asked], *items[max(start, asked + 1) :]]


def _is_from_user(item: Item) -> bool:
    return isinstance(item, Message) and item.role == "user"


def _opens_a_reply(previous: Item, item: Item) -> bool:
    if isinstance(previous, Message):
        return previous.role != "assistant" or isinstance(item, Message)
    return isinstance(previous, ToolResult) and not isinstance(item, ToolResult)

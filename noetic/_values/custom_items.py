"""Typed conversation entries of the user's own."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Generic, Never

from typing_extensions import TypeVar

from noetic._values import bounds
from noetic._values.codec import adapter, mismatch, type_name
from noetic._values.errors import ConfigError
from noetic._values.items import CustomItem

T = TypeVar("T", default=Any)
E = TypeVar("E", default=Never)


@dataclass(frozen=True, slots=True)
class ItemUpdate:
    """News of a custom item that is not final yet. It is streamed and never logged."""

    kind: str
    value: object


@dataclass(frozen=True)
class CustomItemType(Generic[T, E]):
    """Makes and reads the items of one kind. Pass what it makes to `ctx.emit`."""

    kind: str
    output: type[T]
    event: type[E] | None

    def __call__(self, value: T) -> CustomItem:
        """Make the final item."""
        self._check(value, self.output)
        return CustomItem(kind=self.kind, data=adapter(self.output).dump_python(value, mode="json"))

    def update(self, value: E) -> ItemUpdate:
        """Make an update, for listeners to show until the final item comes."""
        if self.event is None:
            raise ConfigError(
                f"The custom item {self.kind!r} has no events.",
                code="CUSTOM_ITEM_HAS_NO_EVENTS",
                hint="Give custom_item an event type.",
            )
        self._check(value, self.event)
        return ItemUpdate(self.kind, value)

    def read(self, item: object) -> T | None:
        """Give the item's value, or `None` if it is not of this kind."""
        if not isinstance(item, CustomItem) or item.kind != self.kind:
            return None
        value: T = adapter(self.output).validate_python(item.data)
        return value

    def _check(self, value: object, declared: object) -> None:
        if problem := mismatch(value, declared):
            raise ConfigError(
                f"The custom item {self.kind!r} takes {type_name(declared)}: {problem}.",
                code="INVALID_CUSTOM_ITEM",
            )


def custom_item(
    kind: str, output: type[T], *, event: type[E] | None = None
) -> CustomItemType[T, E]:
    """Declare a kind of item, named `prefix:name`, whose value is an `output`."""
    if not isinstance(kind, str) or not re.fullmatch(r"[\w.-]+:[\w.-]+", kind):
        raise ConfigError(
            f"The custom item kind is {kind!r}.",
            code="INVALID_CUSTOM_ITEM_TYPE",
            hint="Name it like 'shop:receipt'.",
        )
    bounds.type_form(output, f"The output of the custom item {kind!r}")
    bounds.type_form(event, f"The event of the custom item {kind!r}")
    schema = adapter(output).json_schema()
    if schema.get("type") != "object" and "$ref" not in schema:
        raise ConfigError(
            f"The custom item {kind!r} holds {type_name(output)}, which is not an object.",
            code="INVALID_CUSTOM_ITEM_SHAPE",
            hint="Use a dataclass, a TypedDict or a pydantic model.",
        )
    return CustomItemType(kind, output, event)

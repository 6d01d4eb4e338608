"""What a run lends to a model for one call."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

import anyio


class Closable(Protocol):
    async def aclose(self) -> None: ...


R = TypeVar("R", bound=Closable)


class Resources:
    """Things worth keeping between calls, such as connections. They belong to one event loop."""

    def __init__(self) -> None:
        self._open: dict[object, Any] = {}

    def get(self, factory: Callable[[], R]) -> R:
        """Give the one object that `factory` makes. Its owner calls `aclose` on it."""
        if factory not in self._open:
            self._open[factory] = factory()
        resource: R = self._open[factory]
        return resource

    async def aclose(self) -> None:
        """Close everything, newest first, even when cancelled or when one of them fails."""
        closing, self._open = self._open, {}
        if closing:
            with anyio.CancelScope(shield=True):
                async with AsyncExitStack() as stack:
                    for resource in closing.values():
                        stack.push_async_callback(resource.aclose)


@dataclass(frozen=True, slots=True)
class Delta:
    """A piece of a streamed reply. `discard` takes back all the pieces so far, before a retry."""

    kind: Literal["text", "reasoning", "discard"]
    text: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelCall:
    """The surroundings of one call. A wrapper passes it on to the model inside.

    Attributes:
        resources: Where a model keeps its connections.
        on_delta: When it is set, the model streams its reply to it.
        on_retry: Told the number of an attempt that failed, the seconds until the next, and why.
        on_fallback: Told when a model other than the first choice is asked.
    """

    resources: Resources = field(default_factory=Resources)
    on_delta: Callable[[Delta], Awaitable[None]] | None = None
    on_retry: Callable[[int, float, Exception], None] | None = None
    on_fallback: Callable[[], None] | None = None

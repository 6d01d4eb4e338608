"""What `rag_agent` searches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from noetic import Context


@dataclass(frozen=True, slots=True)
class Passage:
    """A piece of a document. A model cites its `id`. `metadata` is JSON, and is not searched."""

    id: str
    text: str
    metadata: dict[str, Any] = field(default_factory=dict)


@runtime_checkable
class Index(Protocol):
    """Anything that finds passages."""

    async def search(self, query: str, /, *, limit: int, ctx: Context[object]) -> Sequence[Passage]:
        """Give at most `limit` passages, best first. `ctx` is that of the search tool's call."""
        ...

"""Standing instructions."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from noetic._layers.blocks import block
from noetic._steps.code import run_code
from noetic._steps.context import Context
from noetic._steps.functions import is_async
from noetic._steps.layer import Layer, LayerOptions
from noetic._values.errors import ConfigError
from noetic._values.state import State


class Instructions(Layer[str]):
    """Shows a text before the history, inside a tag, cut to the layer's budget.

    Args:
        source: The text, or a function of the context that loads it once for each run.
        tag: The tag's name, and by default the layer's id.
        **options: See `LayerOptions`.
    """

    def __init__(
        self,
        source: str | Callable[[Context[Any]], str | Awaitable[str]],
        *,
        tag: str = "instructions",
        **options: Unpack[LayerOptions],
    ) -> None:
        if not re.fullmatch(r"[\w.-]+", tag) or not (isinstance(source, str) or callable(source)):
            raise ConfigError(
                f"Instructions got {source!r:.80} with the tag {tag!r}.",
                code="INVALID_LAYER",
                hint="Give a text or a function of the context, and one word for the tag.",
            )
        options = {"id": tag, "slot": 105, "placement": "anchor", **options}
        state = State(f"noetic.layer.{options['id']}", str, default="", merge=lambda _, new: new)
        super().__init__(state, **options)
        self._tag = tag
        self._source = source
        # A plain function may block, so it runs as a plain step, in a thread.
        is_plain = callable(source) and not is_async(source)
        self._load = run_code(self._read if is_plain else self._await, id="load")

    async def init(self, ctx: Context[Any]) -> None:
        """Load the text."""
        source = self._source
        self.write(ctx, source if isinstance(source, str) else await ctx.run(self._load, None))

    async def recall(self, query: str, budget: int, ctx: Context[Any]) -> str | None:
        """Show it."""
        return block(self._tag, self.read(ctx), budget)

    def _read(self, _: None, ctx: Context[Any]) -> Any:
        return self._source(ctx)  # type: ignore[operator]

    async def _await(self, _: None, ctx: Context[Any]) -> Any:
        return await self._read(None, ctx)

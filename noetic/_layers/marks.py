"""Ids for the records that layers keep."""

import hashlib
from typing import Any

from noetic._steps.context import Context


async def mark(ctx: Context[Any]) -> tuple[float, str]:
    """Give the time, and an id for this hook call that a resumed or forked run gives again."""
    now = await ctx.now()
    return now, hashlib.sha256(ascii((now, ctx.path)).encode()).hexdigest()[:16]

"""Small steps that many tests share."""

import asyncio

import anyio

from noetic import AgentHarness, run_code


async def run(steps, value=None, **options):
    return await AgentHarness().run(steps, value, **options)


def after(seconds, result, log=None, **options):
    """Wait, then give `result`, or raise it. `log` hears how it ended."""

    async def wait(_):
        try:
            await anyio.sleep(seconds)
        except anyio.get_cancelled_exc_class():
            if log is not None:
                log.append(("cancelled", result))
            raise
        if log is not None:
            log.append(("ended", result))
        if isinstance(result, Exception):
            raise result
        return result

    return run_code(wait, **options)


def inline(function, **options):
    """A step of `function(input, ctx)` with no thread, so that a virtual clock stays exact."""
    return run_code(function, pure=True, **options)


@run_code
async def increment(n: int) -> int:
    return n + 1


async def await_cancelled_future(_):
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future

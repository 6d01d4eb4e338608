import logging
from typing import Any, Never

import anyio

from noetic._runtime import cells
from noetic._runtime.changes import Changes
from noetic._runtime.effects import Summary
from noetic._runtime.frame import Frame
from noetic._runtime.layer_state import save_changes
from noetic._steps.loop import Schedule
from noetic._values.errors import Aborted, NoeticError

logger = logging.getLogger("noetic")


async def run_schedule(step: Schedule, value: Any, frame: Frame) -> Never:
    effects = frame.scope.run.effects
    scope, capture = frame.scope.capturing() if effects.records else (frame.scope, None)
    rounds = 0
    if (summary := await effects.load_summary(frame)) is not None:
        summary.changes.apply(scope)
        rounds = summary.rounds
        await _rest(step, summary.next_at - effects.time(), frame)
    while True:
        inner = scope.on(scope.branch.fork())
        try:
            await scope.run.execute(step.body, value, frame.within(inner, f"[{rounds}]"))
        except NoeticError as error:
            if step.on_error == "fail" or isinstance(error, Aborted):
                raise
            logger.warning("A scheduled round failed: %s", error)
        if inner.branch.state is not scope.branch.state:
            scope.write(cells.joined(scope.branch.state, [(frame.path, inner.branch.state)]))
        if scope.layers:
            await save_changes(frame.within(scope, f"[{rounds}]"))
        rounds += 1
        pause = step.interval + step.jitter * (2 * effects.random() - 1)
        if capture is not None:
            summary = Summary(rounds, effects.time() + pause, Changes.of(capture))
            await effects.save_summary(frame, summary)
        await _rest(step, pause, frame)


async def _rest(step: Schedule, seconds: float, frame: Frame) -> None:
    if step.wake_on is None or seconds <= 0:
        await anyio.sleep(max(0, seconds))
        return
    pipe = frame.scope.run.channels.pipe_of(step.wake_on)
    with pipe.subscribe() as subscription, anyio.move_on_after(seconds):
        await subscription.next()

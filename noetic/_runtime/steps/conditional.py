from typing import Any

from noetic._runtime.frame import Frame
from noetic._steps.base import AnyStep, Step, as_step
from noetic._steps.conditional import Conditional


async def run_conditional(step: Conditional, value: Any, frame: Frame) -> Any:
    picked = await _pick(step, value, frame)
    return value if picked is None else await frame.scope.run.execute(picked, value, frame)


async def _pick(step: Conditional, value: Any, frame: Frame) -> AnyStep | None:
    if step.route is not None:
        picked = await step.route(value, ctx=frame)
        return None if picked is None else as_step(picked, f"the pick of {step.id}")
    for clause in step.clauses:
        test = clause.test
        if await (frame.run(test, value) if isinstance(test, Step) else test(value, ctx=frame)):
            return clause.step
    return step.otherwise

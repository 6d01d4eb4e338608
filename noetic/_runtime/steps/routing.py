from typing import Any

from noetic._runtime.frame import Frame
from noetic._steps.base import AnyStep
from noetic._steps.routing import RouteSwitch
from noetic._values.answers import Refusal, outcome_of
from noetic._values.question_sets import Questions


async def run_route_switch(step: RouteSwitch, value: Any, frame: Frame) -> Any:
    execute = frame.scope.run.execute
    answers = await execute(step.decide, value, frame)
    return await execute(_pick(step, answers), value, frame)


def _pick(step: RouteSwitch, answers: Questions) -> AnyStep:
    key: object = None
    for name, floor in step.floors.items():
        answer = answers[name]
        if isinstance(answer, Refusal) or answer.confidence < floor:
            return step.uncertain
        key = outcome_of(answer)
    if callable(step.on):
        key = step.on(answers)
    return step.cases.get(key) or step.default or step.uncertain

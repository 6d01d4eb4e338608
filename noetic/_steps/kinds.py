"""The closed union of step kinds."""

from typing import TypeAlias

from noetic._steps.ask import Ask, Review
from noetic._steps.base import StepSequence
from noetic._steps.code import RunCode
from noetic._steps.conditional import Conditional
from noetic._steps.decide import Decide
from noetic._steps.embed import Embed
from noetic._steps.invoke import InvokeTool
from noetic._steps.loop import Loop, Schedule
from noetic._steps.model import CallModel
from noetic._steps.nesting import Spawn, WithContext
from noetic._steps.parallel import ForEach, InParallel
from noetic._steps.routing import RouteSwitch

StepKind: TypeAlias = (
    RunCode
    | CallModel
    | InvokeTool
    | Decide
    | Embed
    | RouteSwitch
    | Conditional
    | InParallel
    | ForEach
    | Spawn
    | WithContext
    | Loop
    | Schedule
    | Ask
    | Review
    | StepSequence
)

"""An effect as a job for another worker, and back."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from noetic._runtime.effects import Effect
from noetic._runtime.frame import Frame
from noetic._runtime.ledger import Ledger
from noetic._runtime.scope import Branch, Mount, Scope
from noetic._runtime.tool_calls import ToolTarget
from noetic._steps.base import Step
from noetic._steps.code import RunCode
from noetic._temporal.host import Host
from noetic._temporal.limits import TemporalLimits
from noetic._temporal.messages import Job, surroundings_of
from noetic._temporal.recorder import declared_types
from noetic._temporal.shapes import Shape, not_findable
from noetic._values.errors import ConfigError
from noetic._values.usage import NO_USAGE, Usage


def job_of(
    effect: Effect[Any], frame: Frame, host: Host, limits: TemporalLimits, spent: Usage | None
) -> Job:
    """`spent` is what earlier tries were charged, if they left records."""
    shapes, run = host.shapes, frame.scope.run
    types = (effect.request_type, effect.result_type)
    try:
        emit = shapes.describe(frame.step.emit)
    except ConfigError:
        emit = True
    return Job(
        kind=effect.kind,  # type: ignore[arg-type]
        action=shapes.describe(effect.action),
        target=shapes.describe(effect.target),
        types=None if declared_types(effect.target) else shapes.describe(types),
        request=shapes.pack(effect.request, effect.request_type),
        path=frame.path,
        depth=frame.depth,
        step_id=frame.step.id,
        emit=emit,
        thread_id=run.thread_id,
        resource_id=run.resource_id,
        limits=limits,
        has_records=spent is not None,
        **(
            _surroundings(frame.scope, host, spent or NO_USAGE) if _takes_ctx(effect.target) else {}
        ),
    )


def effect_of(job: Job, host: Host) -> Effect[Any]:
    shapes = host.shapes
    target = shapes.rebuild(job.target)
    request_type, result_type = declared_types(target) or shapes.rebuild(job.types)
    request = shapes.unpack(job.request, request_type)
    return Effect(job.kind, shapes.rebuild(job.action), target, request, request_type, result_type)


def frame_of(job: Job, scope: Scope, host: Host) -> Frame:
    """`scope` is a new run's, and is made to look as the job's did."""
    rebuild = host.shapes.rebuild
    scope.run.answers = dict(job.answers)
    if job.context is not None:
        scope.context = rebuild(job.context[0])
    scope.layers = tuple(
        Mount(rebuild(layer), scope.branch if is_own else Branch([], {}))
        for layer, is_own in job.layers
    )
    for budget, usage in job.budgets:
        scope.ledger = Ledger(scope.ledger, budget)
        scope.ledger.usage = usage
    return Frame(scope, job.path, job.depth, Step(id=job.step_id, emit=rebuild(job.emit)))


def _takes_ctx(target: object) -> bool:
    if isinstance(target, ToolTarget):
        return target.tool.arguments.ctx_name is not None
    return isinstance(target, RunCode) and target.takes_ctx


def _surroundings(scope: Scope, host: Host, spent: Usage) -> dict[str, Any]:
    ledgers = dict.fromkeys((scope.ledger, *scope.ledger.limited))
    describe = host.shapes.describe
    return {
        "context": None if scope.context is host.context else [_context(scope.context, host)],
        "layers": tuple((describe(m.layer), m.owner is scope.branch) for m in scope.layers),
        "surroundings": surroundings_of(scope.branch),
        "budgets": tuple((each.budget, _less(each.usage, spent)) for each in reversed(ledgers)),
        "answers": scope.run.answers,
    }


def _less(usage: Usage, spent: Usage) -> Usage:
    """The activity replays its records, and so counts their spend again."""
    return usage + Usage(**{name: each and -each for name, each in asdict(spent).items()})


def _context(context: object, host: Host) -> Shape:
    if context is None:
        return None
    if (name := host.catalogue.name_of_context(context)) is None:
        raise not_findable(context)
    return ["named", name]

"""`supervisor`: a model that hands tasks to workers."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Unpack, overload

from typing_extensions import TypeForm

from noetic import Budget, Step, Steps, Tool, call_model, run_code, spawn, tool
from noetic._patterns.common import Ctx, O
from noetic._patterns.tool_loop import LoopOptions, Tools
from noetic.errors import ConfigError
from noetic.lowlevel import check_count

_INSTRUCTIONS = (
    "You lead a team of workers. Delegate each part of the task to the worker that suits it, "
    "then answer from their results. A worker sees only the task that you write for it."
)


@dataclass(frozen=True, slots=True)
class Delegation:
    """A task for a worker."""

    task: str


@run_code(id="task", pure=True)
def _task(delegation: Delegation) -> str:
    return delegation.task


def worker(
    name: str,
    step: Steps[Ctx, str, O],
    *,
    description: str,
    budget: Budget | None = None,
    timeout: float | timedelta | None = 600,
) -> Tool[Ctx, ..., O]:
    """Make the tool `delegate_<name>(task)`, which runs a step as a `spawn`, for a `supervisor`.

    Args:
        name: The worker's name.
        step: Takes the task as text.
        description: What it is good for, as the supervisor reads it.
        budget: What it may spend on each task, within the run's budget.
        timeout: How long each task may take. `None` is no limit.
    """
    child = spawn(step, id=name, budget=budget, timeout=timeout)
    return tool(_task >> child, name=f"delegate_{name}", description=description)


@overload
def supervisor(
    workers: Tools[Ctx], *, concurrency: int = 4, **options: Unpack[LoopOptions]
) -> Step[Ctx, object, str]: ...
@overload
def supervisor(
    workers: Tools[Ctx],
    *,
    output: TypeForm[O],
    concurrency: int = 4,
    **options: Unpack[LoopOptions],
) -> Step[Ctx, object, O]: ...
def supervisor(
    workers: Tools[Ctx], *, output: Any = str, concurrency: int = 4, **options: Unpack[LoopOptions]
) -> Step[Ctx, object, Any]:
    """Let a model hand tasks to workers, and answer from their results.

    Each task has its own conversation and budget, and is cancelled with the supervisor. A worker
    that fails, or runs out of time or budget, is reported to the model.

    Args:
        workers: Made by `worker`. Ordinary tools may stand among them.
        output: The type of the answer.
        concurrency: The most workers and tools at once.
        **options: `id`, `model`, `instructions`, `params`, `max_rounds` and `tool_choice`, as in
            `call_model`.
    """
    id = options.setdefault("id", "supervisor")
    options.setdefault("instructions", _INSTRUCTIONS)
    check_count(concurrency, f"concurrency of {id}")
    if not workers:
        raise ConfigError(f"{id} has no workers.", code="NO_WORKERS", hint="Give worker(...)s.")
    return call_model(tools=workers, output=output, tool_concurrency=concurrency, **options)

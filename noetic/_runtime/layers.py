"""The life of layers: their start and end, and their way into a child and back."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import anyio

from noetic._runtime import cells
from noetic._runtime.effects import Halt, Suspended
from noetic._runtime.frame import Frame
from noetic._runtime.hooks import call_hook, having, item_list, try_hook
from noetic._runtime.layer_state import forget_load, load, save_changes
from noetic._runtime.scope import Mount
from noetic._steps.base import AnyStep
from noetic._steps.layer import Layer, Outcome
from noetic._values.errors import Aborted, ConfigError, NoeticError
from noetic._values.question_sets import Questions


async def run_layered(layers: Sequence[Layer], step: AnyStep, value: object, parent: Frame) -> Any:
    """Run a step with more layers. One whose id is in force stands in for the outer layer."""
    scope = parent.scope.on(parent.scope.branch)
    scope.layers = tuple(_overridden(mount, layers) for mount in scope.layers)
    frame = parent.within(scope)
    outer = {mount.layer.id for mount in scope.layers}
    started: list[Layer] = []
    try:
        for layer in layers:
            if layer.id not in outer and await _start(layer, frame):
                started.append(layer)
                scope.layers += (Mount(layer, scope.branch),)
        output = await scope.run.execute(step, value, frame)
    except Exception as error:
        # A resumed run may end in another way, so each way has a path of its own.
        mark = hashlib.sha256(ascii(str(error)).encode()).hexdigest()[:8]
        await _end(started, "aborted" if isinstance(error, Aborted) else "failure", mark, frame)
        raise
    except GeneratorExit:
        raise
    except BaseException as stop:
        # A replay never comes this way, so nothing recorded here may be found again.
        mark = f"{scope.run.effects.random():.12f}"
        with anyio.CancelScope(shield=True):
            if not isinstance(stop, Halt) or not scope.run.effects.records:
                is_over = not isinstance(stop, Suspended | Halt)
                await _end(started, "aborted" if is_over else None, mark, frame)
        raise
    await _end(started, "success", "success", frame)
    return output


async def run_child(
    layers: Sequence[Layer] | None, step: AnyStep, value: object, child: Frame, parent: Frame
) -> Any:
    """Run a step on a branch of its own, with the parent's layers or with `layers` instead."""
    scope = child.scope
    if not layers and not scope.layers:
        return await scope.run.execute(step, value, child)
    if layers is not None:
        wanted = {layer.id for layer in layers}
        for layer, _ in scope.layers:
            if layer.id not in wanted:
                forget_load(layer, child)
        scope.layers = tuple(_overridden(m, layers) for m in scope.layers if m.layer.id in wanted)
    carried = [mount.layer for mount in scope.layers]
    for layer in carried:
        if "on_spawn" in layer.hooks:
            for item in await try_hook(layer, "on_spawn", child, check=item_list, otherwise=()):
                child.log(item)
    before = scope.branch.state
    output = await run_layered(layers or (), step, value, child)
    for layer in carried:
        key = layer.state
        cell = scope.branch.state.get(key.name) if key else None
        if "on_return" in layer.hooks:
            state = cells.read(cell, key) if key else None
            output = await try_hook(layer, "on_return", parent, state, output, otherwise=output)
        elif key and cell and cell is not before.get(key.name):
            parent.scope.write({key.name: cell})
    await save_changes(parent)
    return output


async def after_decision(step_id: str, answers: Questions, frame: Frame) -> None:
    for layer in having("on_decision", frame):
        await try_hook(layer, "on_decision", frame, step_id, answers)
    await save_changes(frame)


def _overridden(mount: Mount, layers: Sequence[Layer]) -> Mount:
    outer = mount.layer
    inner = next((layer for layer in layers if layer.id == outer.id), outer)
    if _keeping(inner) != _keeping(outer):
        raise ConfigError(
            f"The layer {inner.id!r} overrides one with another scope or state.",
            code="DUPLICATE_LAYER",
            hint="Give it the same scope and state, or another id.",
        )
    return Mount(inner, mount.owner)


def _keeping(layer: Layer) -> object:
    return layer.scope, layer.state and (layer.state.name, layer.state.type)


async def _start(layer: Layer, frame: Frame) -> bool:
    try:
        await load(layer, frame)
        if "init" in layer.hooks:
            await call_hook(layer, "init", frame)
    except NoeticError:
        if layer.on_init_error == "raise":
            raise
        return False
    return True


async def _end(started: Sequence[Layer], outcome: Outcome | None, mark: str, parent: Frame) -> None:
    frame = parent.beneath(f"@end:{mark}")
    for layer in started:
        if outcome is not None and "on_complete" in layer.hooks:
            await try_hook(layer, "on_complete", frame, outcome)
    # A paused run goes on from its journal, which knows nothing of a save made here.
    if outcome is not None:
        await save_changes(frame)
    for layer in reversed(started):
        if "dispose" in layer.hooks:
            await try_hook(layer, "dispose", frame)

"""Layer state to and from the store."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from noetic._runtime.cells import PATH_LOCAL, Live
from noetic._runtime.frame import Frame
from noetic._runtime.hooks import isolated
from noetic._steps.code import run_code
from noetic._steps.layer import Layer
from noetic._values.codec import decode, encode, explain
from noetic._values.errors import NoeticError, StoreError
from noetic._values.state import State
from noetic._values.store import Store, store_key

_MOST_SWAPS = 100


@run_code(emit=False)
async def load_state(key: str, ctx: Any) -> str | None:
    return await _store(ctx).load(key)


@run_code(emit=False)
async def swap_state(change: tuple[str, str | None, str | None], ctx: Any) -> str | None:
    return await _store(ctx).swap(*change)


async def load(layer: Layer, frame: Frame) -> None:
    if (key := _key_in_store(layer, frame)) is None:
        return

    async def fetch(ctx: Frame) -> str | None:
        stored: str | None = await ctx.run(load_state, key)
        if stored != ctx.get(_last_seen(layer)):
            layer.write(ctx, _decoded(layer, stored))
        return stored

    _note_seen(layer, await isolated(layer, "load", fetch, frame), frame)


def forget_load(layer: Layer, frame: Frame) -> None:
    """The branch's copy may differ from the store's on purpose, so a new start must load."""
    _note_seen(layer, None, frame)


async def save_changes(frame: Frame) -> None:
    """Write what has changed. A path or a child leaves that to the branch that it will join."""
    scope = frame.scope
    for layer, owner in scope.layers:
        key = _key_in_store(layer, frame)
        if key is not None and owner is scope.branch and scope.run.previewed is None:
            with suppress(NoeticError):  # It is reported, and tried again at the next chance.
                stored = await isolated(layer, "save", partial(_save, layer, key), frame)
                _note_seen(layer, stored, frame)


async def _save(layer: Layer, key: str, ctx: Frame) -> str | None:
    state = layer._key
    seen: str | None = ctx.get(_last_seen(layer))
    for _ in range(_MOST_SWAPS):
        value = layer.read(ctx)
        # Values are compared, since the JSON of a set may differ from one process to the next.
        if value == _decoded(layer, seen):
            return seen
        text = None if value == state.default else encode(value, state.type)
        stored: str | None = await ctx.run(swap_state, (key, seen, text))
        seen, theirs = stored, _decoded(layer, stored)
        if stored == text or theirs == value:
            return stored
        if state.merge is not None:  # Another run wrote meanwhile.
            layer.write(ctx, state.merge(theirs, value))
    raise StoreError(f"Other runs kept changing the state of the layer {layer.id}.")


def _decoded(layer: Layer, text: str | None) -> Any:
    from pydantic import ValidationError

    try:
        return layer._key.default if text is None else decode(text, layer._key.type)
    except ValidationError as error:
        raise StoreError(
            f"The stored state of the layer {layer.id} does not fit its type: {explain(error)}. "
            "It is left as it is. Make the type accept it, or give the layer a new id."
        ) from None


def _key_in_store(layer: Layer, frame: Frame) -> str | None:
    """Give `None` when the run has no id to keep the state under."""
    run = frame.scope.run
    if layer.scope == "global":
        return store_key("global", layer.id)
    if layer.scope == "resource" and run.resource_id is not None:
        return store_key("resource", run.resource_id, layer.id)
    if layer.scope != "run" and run.thread_id is not None:
        return store_key("thread", run.resource_id, run.thread_id, layer.id)
    return None


def _last_seen(layer: Layer) -> State[str | None]:
    return State(f"{PATH_LOCAL}stored.{layer.id}", str | None, default=None)


def _note_seen(layer: Layer, text: str | None, frame: Frame) -> None:
    if frame.get(key := _last_seen(layer)) != text:
        frame.scope.write({key.name: Live(key, text)})


def _store(frame: Frame) -> Store:
    if (store := frame.scope.run.store) is None:
        raise StoreError("This run has no store for its layers' state.")
    return store

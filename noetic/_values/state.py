"""Typed keys for what steps share."""

from collections.abc import Callable
from typing import Generic, TypeVar

from typing_extensions import TypeForm

from noetic._values.errors import ConfigError

T = TypeVar("T")


class State(Generic[T]):
    """A typed key for `ctx.get` and `ctx.set`. Keys with the same name are the same key.

    Each parallel path has its own copy. When two paths wrote the key, the join folds their
    values, in path order, with `merge(left, right)`; with no `merge` it raises `StateConflict`.
    """

    __slots__ = ("default", "merge", "name", "type")

    def __init__(
        self, name: str, type: TypeForm[T], *, default: T, merge: Callable[[T, T], T] | None = None
    ) -> None:
        if not name.strip():
            raise ConfigError(
                "A State has a blank name.", code="EMPTY_NAME", hint="Give it some text."
            )
        self.name: str = name
        self.type: object = type
        self.default: T = default
        self.merge: Callable[[T, T], T] | None = merge

    def __repr__(self) -> str:
        return f"State({self.name!r})"

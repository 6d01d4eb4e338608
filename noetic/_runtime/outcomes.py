"""An effect's outcome as data: what every recording back end stores and replays.

A `group` is kept only when it fails, and a `race` that is won keeps no changes: in both cases the
interpreter goes inside again, and finds the records there.
"""

from __future__ import annotations

import builtins
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from noetic._runtime.changes import Changes
from noetic._runtime.effects import Effect
from noetic._runtime.scope import Capture
from noetic._values import errors
from noetic._values.codec import adapter, decode
from noetic._values.errors import NoeticError, RaceLost, RoundsExceeded, describe, located
from noetic._values.items import Item

if TYPE_CHECKING:
    from noetic._runtime.frame import Frame

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class Failure:
    """An error as data. Only the library's classes and Python's own come back as themselves."""

    type: str
    message: str
    path: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    cause: Failure | None = None
    errors: tuple[Failure, ...] = ()

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if not isinstance(error, NoeticError):
            name = _nearest(error, builtins)
            if name != type(error).__name__:
                return cls(type=name, message=describe(error))
            plain = all(isinstance(argument, _PLAIN) for argument in error.args)
            return cls(
                type=name, message=str(error), attributes={"args": error.args} if plain else {}
            )
        attributes = {
            name: value if isinstance(value, _PLAIN) else None
            for name, value in vars(error).items()
            if name not in ("message", "path", "errors", "__notes__")
        }
        if isinstance(error, RoundsExceeded):
            attributes["items"] = adapter(tuple[Item, ...]).dump_python(error.items, mode="json")
        return cls(
            type=f"noetic.{_nearest(error, errors)}",
            message=error.message,
            path=error.path,
            attributes=attributes,
            cause=None if error.__cause__ is None else cls.of(error.__cause__),
            errors=tuple(map(cls.of, error.errors)) if isinstance(error, RaceLost) else (),
        )

    def restore(self) -> Exception:
        if not self.type.startswith("noetic."):
            builtin = _error_class(builtins, self.type) or Exception
            error = builtin.__new__(builtin) if not issubclass(builtin, _FUSSY) else Exception()
            error.args = tuple(self.attributes.get("args", [self.message]))
            return error
        kind = _error_class(errors, self.type.removeprefix("noetic.")) or NoeticError
        error = kind.__new__(kind, self.message)
        vars(error).update(self.attributes, message=self.message, path=self.path)
        if isinstance(error, RoundsExceeded):
            error.items = adapter(tuple[Item, ...]).validate_python(error.items)
        if isinstance(error, RaceLost):
            vars(error)["errors"] = tuple(failure.restore() for failure in self.errors)
        error.__cause__ = None if self.cause is None else self.cause.restore()
        return error


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """`json` is the result, encoded by the effect's result type, unless there is a `failure`."""

    json: str = "null"
    failure: Failure | None = None
    changes: Changes | None = None

    def replay(self, effect: Effect[T], frame: Frame) -> T:
        if self.changes is not None:
            self.changes.apply(frame.scope)
        if self.failure is not None:
            raise self.failure.restore()
        result: T = decode(self.json, effect.result_type)
        return result


@dataclass(slots=True)
class Attempt:
    """An effect that was just done, before anything is encoded."""

    value: Any
    error: NoeticError | None
    capture: Capture | None

    @classmethod
    async def of(cls, effect: Effect[Any], frame: Frame) -> Attempt:
        """Do the effect. A cancellation, `Suspended` and `Halt` pass through."""
        outer = frame.scope
        frame.scope, capture = outer.capturing()
        try:
            value = await effect.action(effect.target, effect.request, frame)
        except Exception as error:
            return cls(None, located(error, frame.path), capture)
        finally:
            frame.scope = outer
        return cls(value, None, None if effect.kind in ("race", "group") else capture)

    def is_kept(self, effect: Effect[Any]) -> bool:
        return self.error is not None or effect.kind != "group"


_PLAIN = (str, int, float, bool, type(None))
# These cannot be built, or shown, from a message alone.
_FUSSY = (UnicodeError, BaseExceptionGroup, SyntaxError)


def _error_class(module: object, name: str) -> type[Exception] | None:
    found = vars(module).get(name)
    return found if isinstance(found, type) and issubclass(found, Exception) else None


def _nearest(error: BaseException, module: object) -> str:
    known = (kind for kind in type(error).__mro__ if vars(module).get(kind.__name__) is kind)
    return str(next(known).__name__)

"""The check, when a sequence is built, that one step's output can be the next one's input."""

from typing import Protocol

from noetic._values.codec import type_name
from noetic._values.errors import ConfigError

_PLAIN = (str, int, float, bytes)


class Typed(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def input_type(self) -> object: ...
    @property
    def output_type(self) -> object: ...


def check_link(before: Typed, after: Typed) -> None:
    gives, takes = before.output_type, after.input_type
    if (
        gives is not takes
        and gives in _PLAIN
        and takes in _PLAIN
        and (gives, takes) != (int, float)
    ):
        raise ConfigError(
            f"Step {before.id!r} gives {type_name(gives)}, "
            f"but step {after.id!r} takes {type_name(takes)}.",
            code="BROKEN_LINK",
        )

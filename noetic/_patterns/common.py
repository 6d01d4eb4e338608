"""What several patterns need."""

import json
import operator
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import reduce
from typing import Any, TypedDict, get_args

from typing_extensions import TypeVar

from noetic import ChatModel, Context, ModelParams, Step, run_code
from noetic.errors import ConfigError

Ctx = TypeVar("Ctx", default=Any)
I = TypeVar("I", default=Any)
O = TypeVar("O", default=Any)

_FENCED = re.compile(r"```[\w+-]*[ \t]*\r?\n(.*)```", re.DOTALL)


class ModelOptions(TypedDict, total=False):
    """Options that go to `call_model`. By default the model is the harness's."""

    id: str
    model: str | ChatModel | None
    instructions: str
    params: ModelParams


def pure_step(
    body: Callable[[I, Context[Ctx]], Awaitable[O]], id: str, *, takes: object, gives: object
) -> Step[Ctx, I, O]:
    """Make a step of a generic body. A journal needs the types that its variables stand for."""
    first = next(iter(body.__annotations__))
    body.__annotations__ = {**body.__annotations__, first: takes, "return": gives}
    return run_code(body, id=id, pure=True)


def first_known(types: Iterable[object]) -> object:
    return next((each for each in types if each is not Any and each is not object), Any)


def argument_of(generic: object) -> object:
    """Give `X` for `Visit[X]`."""
    return first_known(get_args(generic))


def check_count(value: int, name: str, *, least: int = 1) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise ConfigError(
            f"{name} is {value!r}.",
            code="INVALID_BOUND",
            hint=f"Give a whole number, at least {least}.",
        )


def one_step(steps: object, name: str) -> Step[Any, Any, Any]:
    """Give a step as it is, and a list of steps as a sequence."""
    listed: Sequence[Any] = steps if isinstance(steps, list | tuple) else [steps]
    if not listed or not all(isinstance(step, Step) for step in listed):
        raise ConfigError(
            f"{name} is {steps!r}, not a step or a list of steps.",
            code="NOT_A_STEP",
            hint="Wrap a function with run_code, and a tool with invoke_tool.",
        )
    joined: Step[Any, Any, Any] = reduce(operator.rshift, listed)
    return joined


def as_text(value: object) -> str:
    """Give a string as it is, and anything else as JSON."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, str):
        return value
    return json.dumps(to_jsonable_python(value), ensure_ascii=False)


def unfenced(text: str) -> str:
    """Trim the text, and unwrap a code fence that encloses all of it."""
    text = text.strip()
    fenced = _FENCED.fullmatch(text)
    return fenced[1].strip() if fenced and "\n```" not in fenced[1] else text

"""`tool`: a function or a step that a model may call."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import (
    Any,
    ClassVar,
    Concatenate,
    Generic,
    Protocol,
    TypeAlias,
    TypedDict,
    Unpack,
    overload,
)

from typing_extensions import ParamSpec

from noetic._steps import functions
from noetic._steps.base import AnyStep, Ctx, Ctx_contra, O, O_co, Step, Steps, as_step, check_known
from noetic._steps.code import check_attempts
from noetic._steps.context import Context
from noetic._steps.tool_arguments import Arguments, from_schema, from_signature, from_step
from noetic._values import bounds
from noetic._values.bounds import Duration
from noetic._values.chat import ToolSpec
from noetic._values.codec import JsonObject
from noetic._values.errors import ConfigError
from noetic._values.retry import RetryPolicy

P = ParamSpec("P", default=...)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tool(Generic[Ctx_contra, P, O_co]):
    """Something that a model may call. Build one with `tool`."""

    _to_become_a_step: ClassVar[str] = "Give it to call_model(tools=...) or to invoke_tool."
    name: str
    description: str
    execute: Callable[..., Any] | AnyStep
    arguments: Arguments
    output_type: object
    is_async: bool
    needs_approval: bool | Callable[[JsonObject], bool]
    timeout: float | None
    retry: RetryPolicy | None
    at_most_once: bool

    @cached_property
    def spec(self) -> ToolSpec:
        """The tool as a model sees it."""
        return ToolSpec(
            name=re.sub(r"[^A-Za-z0-9_-]", "_", self.name)[:64],
            description=self.description,
            parameters=self.arguments.schema,
        )

    def __repr__(self) -> str:
        return f"<tool {self.name!r}>"


AnyTool: TypeAlias = Tool[Any, ..., Any]
# The mypy plugin finds the context in any place, and keeps the other parameters.
ContextLater: TypeAlias = (
    Callable[Concatenate[Any, Context[Ctx], ...], O]
    | Callable[Concatenate[Any, Any, Context[Ctx], ...], O]
    | Callable[Concatenate[Any, Any, Any, Context[Ctx], ...], O]
)


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    parameters: JsonObject | None
    needs_approval: bool | Callable[[JsonObject], bool]
    timeout: Duration | None
    retry: RetryPolicy | None
    at_most_once: bool


class ToolDecorator(Protocol):
    @overload
    def __call__(
        self, fn: Callable[Concatenate[Context[Ctx], P], Awaitable[O]], /
    ) -> Tool[Ctx, P, O]: ...
    @overload
    def __call__(self, fn: Callable[Concatenate[Context[Ctx], P], O], /) -> Tool[Ctx, P, O]: ...
    @overload
    def __call__(self, fn: ContextLater[Ctx, Awaitable[O]], /) -> Tool[Ctx, ..., O]: ...
    @overload
    def __call__(self, fn: ContextLater[Ctx, O], /) -> Tool[Ctx, ..., O]: ...
    @overload
    def __call__(self, fn: Callable[P, Awaitable[O]], /) -> Tool[object, P, O]: ...
    @overload
    def __call__(self, fn: Callable[P, O], /) -> Tool[object, P, O]: ...


@overload
def tool(fn: Steps[Ctx, Any, O], **options: Unpack[ToolOptions]) -> Tool[Ctx, ..., O]: ...
@overload
def tool(
    fn: Callable[Concatenate[Context[Ctx], P], Awaitable[O]], **options: Unpack[ToolOptions]
) -> Tool[Ctx, P, O]: ...
@overload
def tool(
    fn: Callable[Concatenate[Context[Ctx], P], O], **options: Unpack[ToolOptions]
) -> Tool[Ctx, P, O]: ...
@overload
def tool(
    fn: ContextLater[Ctx, Awaitable[O]], **options: Unpack[ToolOptions]
) -> Tool[Ctx, ..., O]: ...
@overload
def tool(fn: ContextLater[Ctx, O], **options: Unpack[ToolOptions]) -> Tool[Ctx, ..., O]: ...
@overload
def tool(fn: Callable[P, Awaitable[O]], **options: Unpack[ToolOptions]) -> Tool[object, P, O]: ...
@overload
def tool(fn: Callable[P, O], **options: Unpack[ToolOptions]) -> Tool[object, P, O]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> ToolDecorator: ...
def tool(fn: Any = None, **options: Unpack[ToolOptions]) -> object:
    """Make a tool of a function or a step. It also works as a decorator.

    A function's schema comes from its signature and docstring; a parameter annotated `Context`
    is hidden from the model. A step gets its input type's fields, or one argument named `input`,
    and runs with an empty conversation.

    Args:
        fn: The function, async or plain, or the step.
        **options: `name` and `description` replace the function's. `parameters` replaces the JSON
            Schema, and the function then checks its own keyword arguments. `needs_approval`
            (a flag, or a test of a dict of the arguments as JSON) asks before each call.
            `timeout`, `retry` and `at_most_once` are as in `run_code`.
    """
    check_known(options, ToolOptions.__optional_keys__, "tool")
    return partial(_build, **options) if fn is None else _build(fn, **options)


def _build(
    fn: Any,
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: JsonObject | None = None,
    needs_approval: bool | Callable[[JsonObject], bool] = False,
    timeout: Duration | None = None,
    retry: RetryPolicy | None = None,
    at_most_once: bool = False,
) -> AnyTool:
    bounds.one_of(name, "The name of a tool", None, str)
    bounds.one_of(description, "The description of a tool", None, str)
    bounds.one_of(parameters, "parameters of a tool", None, Mapping, hint="Give a JSON Schema.")
    is_step = isinstance(fn, Step) or not callable(fn)
    if is_step:
        fn = as_step(fn, "tool")
        default_name, output = fn.id, fn.output_type
        summary, notes = _read_docstring(getattr(fn, "execute", None))
        arguments = from_step(fn, parameters)
    else:
        functions.refuse_generator(fn)
        default_name, output = functions.name_of(fn), functions.output_type(fn)
        summary, notes = _read_docstring(fn)
        arguments = from_signature(fn, notes) if parameters is None else from_schema(fn, parameters)
    name = default_name if name is None else name
    if not name.strip():
        raise ConfigError(
            "A tool has a blank name.", code="EMPTY_TOOL_NAME", hint="Give name= some text."
        )
    functions.check_plain(needs_approval, f"needs_approval of {name}", bool, takes=("arguments",))
    check_attempts(name, retry, at_most_once, recorded=not is_step)
    return Tool(
        name=name,
        description=summary if description is None else description,
        execute=fn,
        arguments=arguments,
        output_type=output,
        is_async=is_step or functions.is_async(fn),
        needs_approval=needs_approval,
        timeout=bounds.optional_seconds(timeout, f"The timeout of {name}"),
        retry=retry,
        at_most_once=at_most_once,
    )


def _read_docstring(function: object) -> tuple[str, dict[str, str]]:
    """Give the description, and a note for each documented parameter."""
    documented = function.func if isinstance(function, partial) else function
    text = inspect.getdoc(documented) if documented is not None else None
    if not text or "\n" not in text:
        return text or "", {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {note.arg_name: note.description for note in parsed.params if note.description}
    return (parsed.description or "").strip(), notes

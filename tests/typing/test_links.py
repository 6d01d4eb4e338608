"""The check of links when a pipeline is built, for people who run no checker."""

import functools
import io
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import (
    IO,
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    Literal,
    Never,
    NewType,
    Protocol,
    TypedDict,
    TypeVar,
)

import anyio
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from noetic import AgentHarness, call_model, for_each, in_parallel, loop, run_code, spawn, until
from noetic.errors import ConfigError
from tests.typing.corpus.desk import Order, RushOrder, Size, Ticket, count, show, trim

if TYPE_CHECKING:
    from decimal import Decimal

T = TypeVar("T")
UserId = NewType("UserId", int)


class Named(Protocol):
    name: str


class Row(TypedDict):
    name: str


class Page(pydantic.BaseModel, Generic[T]):
    items: Sequence[T]


@dataclass
class Box(Generic[T]):
    item: T


class Anything(type):
    def __instancecheck__(cls, instance):
        return True


class Array(metaclass=Anything):
    pass


class Lines:
    def __getitem__(self, index): ...


def step(name, takes=Any, gives=Any):
    def function(value):
        return value

    function.__annotations__ = {"value": takes, "return": gives}
    return run_code(function, id=name)


PASSING = [
    (int, int), (int, float), (bool, int), (float, complex), (bytearray, bytes), (int, object),
    (object, int), (Any, int), (int, Any), (Never, int), (RushOrder, Order), (Order, RushOrder),
    (int, int | str), (int | None, int), (None, int | None), (Literal["a"], str),
    (str, Literal["a"]), (Size, str), (UserId, int), (int, UserId), (Annotated[int, "n"], float),
    (Order, Named), (Named, Order), (list[int], Sized), (list[bool], Sequence[float]),
    (list, list[int]), (tuple[int, str], Sequence[object]), (tuple[int, str], tuple[Any, ...]),
    (dict[str, int], Iterable[str]), (Row, Mapping[str, object]), (dict[str, Any], Row),
    (T, int), (int, T), (list[T], list[int]), (Box[int], Box[float]), (Page[int], Page[object]),
    (Page[int], Page), (type[Order], Callable[[int], Order]), (Callable[[], int], type[int]),
    (io.StringIO, IO[str]), (Path, os.PathLike[str]), (str, pydantic.EmailStr), (list, Array),
    (Lines, Sequence[str]), (Awaitable[int], int), (anyio.Event, anyio.Event),
    ("int", "float"), ("Decimal", int), (int, "list[Decimal]"), ("not a type!", int), (3, int),
]  # fmt: skip
REFUSED = [
    (int, str), (float, int), (str, bytes), (None, str), (Order, Ticket), (Ticket, str),
    (int | float, str), (int, str | None), (Literal[1], str), (UserId, str), (int, Size),
    (Annotated[int, "n"], str), (list[int], str), (list[int], list[str]), (int, Sequence[int]),
    (list[list[int]], Iterable[Sequence[str]]), (dict[str, int], Mapping[str, str]), (Row, list),
    (tuple[int, str], tuple[str, str]), (list[int], tuple[int, ...]), ("int", "str"),
    (Page[int], Order),
]  # fmt: skip


@pytest.mark.parametrize(("gives", "takes"), PASSING, ids=str)
def test_a_link_that_may_be_right_passes(gives, takes):
    chain = step("a", gives=gives) >> step("b", takes=takes)
    assert [each.id for _, each in chain.children] == ["a", "b"]


@pytest.mark.parametrize(("gives", "takes"), REFUSED, ids=str)
def test_a_link_that_is_plainly_wrong_is_refused(gives, takes):
    with pytest.raises(ConfigError, match=r"Step 'a' gives .+, but step 'b' takes ") as raised:
        step("a", gives=gives) >> step("b", takes=takes)
    assert raised.value.code == "BROKEN_LINK"


def test_an_argument_of_an_unpacked_tuple_is_not_paired():
    assert step("a", gives=tuple[int, str]) >> step("b", takes=tuple[int, *tuple[str, ...]])


@given(
    st.sampled_from([each for pair in PASSING + REFUSED for each in pair if each != Awaitable[int]])
)
def test_any_type_passes_into_itself_and_into_a_union_with_it(declared):
    assert step("a", gives=declared) >> step("b", takes=declared)
    if isinstance(declared, type):
        assert step("a", gives=declared) >> step("b", takes=declared | None)


def test_the_error_names_the_steps_at_the_break():
    with pytest.raises(ConfigError, match="Step 'count' gives int, but step 'trim' takes str"):
        spawn([trim >> count, trim >> show])


@pytest.mark.parametrize(
    "steps",
    [
        [spawn(count), trim],
        [call_model(output=Order), trim],
        [in_parallel([count]), for_each(trim)],
        [count, in_parallel([trim, trim])],
    ],
    ids=repr,
)
def test_builders_pass_their_types_on(steps):
    with pytest.raises(ConfigError, match="gives"):
        spawn(steps)


def test_partials_methods_and_lambdas_are_read_as_they_are_called():
    def pad(width: int, text: str) -> str:
        return text.ljust(width)

    class Scale:
        def up(self, number: float) -> float:
            return number * 2

    padded = run_code(functools.partial(pad, 4))
    steps = [trim, padded, count, run_code(Scale().up), run_code(lambda n: str(n)), trim]
    assert AgentHarness().run_sync(steps, " a ") == "8"
    with pytest.raises(ConfigError, match="'pad' takes str"):
        count >> padded


def test_a_wrapper_may_change_the_type_that_it_shows():
    def as_text(function):
        @functools.wraps(function)
        def wrapper(text):
            return str(function(text))

        return wrapper

    @as_text
    def length(text: str) -> int:
        return len(text)

    assert AgentHarness().run_sync([spawn(run_code(length)), trim], "abc") == "3"


def test_a_class_that_a_notebook_defined_twice_passes():
    assert step("a", gives=type("Cell", (), {})) >> step("b", takes=type("Cell", (), {}))


def test_a_name_for_the_checker_alone_passes():
    def price(text: str) -> "Decimal": ...

    assert (run_code(price) >> trim).output_type is str


def test_a_loop_must_be_able_to_go_round():
    twice = until.max_steps(2)
    with pytest.raises(ConfigError, match=r"'count' gives int.*'trim' takes str.*prepare_next"):
        loop([trim, count], until=twice)
    assert AgentHarness().run_sync(loop([trim, count], until=twice, prepare_next=str), "ab") == 1
    assert AgentHarness().run_sync(loop([count, show], until=twice), "ab") == "1"


def test_a_long_chain_is_checked_to_its_end():
    chain = functools.reduce(lambda chain, _: chain >> trim, range(10_000), trim) >> count
    with pytest.raises(ConfigError, match="'count' gives int"):
        chain >> trim

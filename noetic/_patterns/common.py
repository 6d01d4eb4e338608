"""What several patterns need."""

from collections.abc import Iterable
from typing import Any, TypedDict, get_args

from typing_extensions import TypeVar

from noetic import ModelParams
from noetic.lowlevel import check_one_of
from noetic.models import ChatModel

Ctx = TypeVar("Ctx", default=Any)
I = TypeVar("I", default=Any)
O = TypeVar("O", default=Any)


class ModelOptions(TypedDict, total=False):
    """Options that go to `call_model`. By default the model is the harness's."""

    id: str
    model: str | ChatModel | None
    instructions: str
    params: ModelParams


def with_instructions(owner: str, instructions: str, ours: str) -> str:
    """Put the user's instructions before the pattern's own."""
    check_one_of(instructions, f"instructions of {owner}", str)
    return f"{instructions}\n\n{ours}".strip()


def first_known(types: Iterable[object]) -> object:
    return next((each for each in types if each is not Any and each is not object), Any)


def argument_of(generic: object) -> object:
    """Give `X` for `Visit[X]`."""
    return first_known(get_args(generic))

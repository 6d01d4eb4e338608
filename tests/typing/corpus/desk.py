"""The steps and types that the programs of the corpus are made of."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Generic, Literal, Protocol, TypedDict, TypeVar

from pydantic import BaseModel

from noetic import (
    AgentHarness,
    Context,
    Questions,
    State,
    Step,
    Steps,
    boolean,
    call_model,
    channel,
    choice,
    decide,
    run_code,
    score,
    spawn,
    tool,
)
from noetic.journal import MemoryJournal
from noetic.testing import ScriptedDecider, ScriptedModel

T = TypeVar("T")
Ctx = TypeVar("Ctx")


class HasQueue(Protocol):
    @property
    def queue(self) -> list[str]: ...


class HasUser(Protocol):
    @property
    def user(self) -> str: ...


@dataclass
class Desk:
    queue: list[str] = field(default_factory=list)


@dataclass
class Office(Desk):
    user: str = "me"


@dataclass
class Order:
    order: int


@dataclass
class RushOrder(Order):
    pass


class Ticket(BaseModel):
    order: str


class Refund(TypedDict):
    order: int


class Size(StrEnum):
    SMALL = "small"
    LARGE = "large"


class Triage(Questions):
    topic = choice(Literal["billing", "bug"], "What is it about?", descriptions={"bug": "a fault"})
    urgent = boolean("The customer needs an answer today.")
    mood = score(Literal["calm", "furious"], "How upset are they?", examples={"calm": ["Thanks"]})
    size = choice(Size, "How large is the job?")


class Other(Questions):
    topic = choice(Literal["billing", "bug"], "Which team is it for?")


class Done(Questions):
    done = boolean("The work is finished.")


@run_code
async def trim(text: str) -> str:
    return text.strip()


@run_code
def count(text: str) -> int:
    return len(text)


@run_code
def double(number: int) -> int:
    return number * 2


@run_code
def halve(number: float) -> float:
    return number / 2


@run_code
def show(value: object) -> str:
    return str(value)


@run_code
def measure(value: Sized) -> int:
    return len(value)


@run_code
def split(text: str) -> list[str]:
    return text.split()


@run_code
def total(numbers: Sequence[int]) -> int:
    return sum(numbers)


@run_code
def either(value: int | str) -> bool:
    return bool(value)


@run_code
def find(text: str) -> str | None:
    return text or None


@run_code
def rush(text: str) -> RushOrder:
    return RushOrder(len(text))


@run_code
def ship(order: Order) -> str:
    return f"shipped {order.order}"


@run_code
def ticket(text: str) -> Ticket:
    return Ticket(order=text)


@run_code
async def hand_over(text: str, ctx: Context[Desk]) -> str:
    ctx.context.queue.append(text)
    return "handed over"


@run_code
def enqueue(text: str, ctx: Context[HasQueue]) -> str:
    ctx.context.queue.append(text)
    return text


@run_code
def sign(text: str, ctx: Context[HasUser]) -> str:
    return f"{text} ({ctx.context.user})"


@tool
def refund(order: int, reason: str = "") -> bool:
    """Refund an order."""
    return True


@tool
def note(text: str, ctx: Context[HasQueue]) -> int:
    """Leave a note."""
    return len(ctx.context.queue)


@tool(name="whoami")
async def who(ctx: Context[HasUser]) -> str:
    """Name the user."""
    return ctx.context.user


def first(values: Sequence[T]) -> T:
    return values[0]


def add_up(numbers: list[int]) -> int:
    return sum(numbers)


def is_long(text: str) -> bool:
    return len(text) > 10


def greeting(ctx: Context[HasUser]) -> str:
    return f"Greet {ctx.context.user}."


def guarded(steps: Steps[Ctx, str, T]) -> Step[Ctx, str, T]:
    """A builder of the user's own."""
    return spawn(steps, timeout=5)


@dataclass
class Job(Generic[T]):
    steps: Steps[object, str, T]


reply = call_model(id="reply")
triage = decide(Triage)
visits = State("visits", int, default=0)
numbers = channel("numbers", int)
decider = ScriptedDecider(lambda r: {name: q.labels[0] for name, q in r.questions.items()})
harness = AgentHarness(
    model=ScriptedModel(lambda request: "Done."), decision_model=decider, journal=MemoryJournal()
)
desk = harness.create_context(Desk())
office = harness.create_context(Office())

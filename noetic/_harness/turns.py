"""The queue of one chat: who waits, and whose messages make the next turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import anyio

from noetic._runtime.limits import Abort
from noetic._values.events import Event
from noetic._values.items import Item
from noetic._values.usage import Usage

Delivery: TypeAlias = Literal["next-turn", "between-rounds", "interrupt"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """What one turn of a chat did. Messages that shared a turn all get the same one.

    Attributes:
        output: What `agent_graph` gave.
        text: The output if it is text, else the last assistant message.
        items: What the turn added to the conversation.
        usage: What it spent.
        run_id: The id of its run.
    """

    output: Any
    text: str
    items: tuple[Item, ...]
    usage: Usage
    run_id: str


@dataclass(slots=True, eq=False, kw_only=True)
class Letter:
    """A caller who waits: with a message, or with `answers` for the unfinished turn."""

    message: object = None
    # The message as it would join a turn between rounds.
    items: Sequence[Item] = ()
    answers: dict[str, object] | None = None
    context: object
    delivery: Delivery
    listener: Callable[[Event], object] | None
    result: Turn | Exception | None = None
    woken: anyio.Event = field(default_factory=anyio.Event)

    def can_follow(self, first: Letter) -> bool:
        """Only texts add up to one input, and a turn has one context."""
        are_texts = isinstance(self.message, str) and isinstance(first.message, str)
        return are_texts and self.context is first.context


class Mailbox:
    """No task serves it: the first in line runs the turn, for itself and those that it takes."""

    def __init__(self) -> None:
        self.waiting: list[Letter] = []
        self.taken: list[Letter] = []
        self.abort: Abort | None = None

    def post(self, letter: Letter) -> None:
        if letter.delivery != "interrupt":
            self.waiting.append(letter)
            return
        ahead = sum(other.delivery == "interrupt" for other in self.waiting)
        self.waiting.insert(ahead, letter)
        if self.abort is not None:
            self.abort.trigger("interrupted by a newer message")

    async def wait(self, letter: Letter) -> None:
        """Return when the letter has its result, or must run the next turn."""
        while letter.result is None and (self.taken or self.waiting[0] is not letter):
            await letter.woken.wait()
            letter.woken = anyio.Event()

    def start_turn(self) -> Abort:
        self.taken = [first := self.waiting.pop(0)]
        while self.waiting and self.waiting[0].can_follow(first):
            self.taken.append(self.waiting.pop(0))
        self.abort = Abort()
        return self.abort

    def take_between_rounds(self) -> list[Item]:
        context = self.taken[0].context
        come = [w for w in self.waiting if w.delivery == "between-rounds" and w.context is context]
        items = [item for letter in come for item in letter.items]
        self.waiting = [letter for letter in self.waiting if letter not in come]
        self.taken += come
        return items

    def tell(self, event: Event) -> None:
        for listener in dict.fromkeys(letter.listener for letter in self.taken):
            if listener is not None:
                listener(event)

    def end_turn(self, result: Turn | Exception | None) -> None:
        """With no result its runner was cancelled, and the others go back in line."""
        others, self.taken, self.abort = self.taken[1:], [], None
        if result is None:
            ahead = sum(other.delivery == "interrupt" for other in self.waiting)
            self.waiting[ahead:ahead] = others
        for letter in others:
            letter.result = result
            letter.woken.set()

    def leave(self, letter: Letter) -> None:
        for line in (self.waiting, self.taken):
            if letter in line:
                line.remove(letter)
        if self.waiting and not self.taken:
            self.waiting[0].woken.set()

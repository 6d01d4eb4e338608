"""External channels, from outside a run."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Generic, Self, TypeVar

import anyio

from noetic._harness.home import Home
from noetic._runtime.channels import TOPIC_BACKLOG, Channels, Envelope, Subscription, check_message
from noetic._values import bounds
from noetic._values.bounds import Duration
from noetic._values.channels import Channel
from noetic._values.errors import ChannelClosed, ChannelFull, ConfigError

T = TypeVar("T")


class ChannelHandle(Generic[T]):
    """Sends to an external channel. Inside `with handle`, `async for` reads from it.

    Reading takes from a queue, follows a value's changes, or hears a topic's latest 1,000
    messages. It ends when the handle is closed and nothing is left.
    """

    def __init__(self, channel: Channel[T], home: Home, run_id: str | None) -> None:
        if not channel.external:
            raise ConfigError(
                f"The channel {channel.name!r} belongs to its run alone.",
                code="CHANNEL_NOT_EXTERNAL",
                hint="Declare it with external=True.",
            )
        self._channel = channel
        self._channels = Channels(home.external)
        self._pipe = self._channels.pipe_of(channel)
        self._run_id = run_id
        self._closed = run_id is not None and run_id not in home.runs
        self._reading = ExitStack()
        self._subscription: Subscription | None = None
        self._waits: set[anyio.CancelScope] = set()
        if run_id is not None and not self._closed:
            home.runs[run_id].append(self._close)

    @property
    def closed(self) -> bool:
        """Whether the handle's run has ended. One with no run is never closed."""
        return self._closed

    async def send(self, value: T, *, timeout: Duration | None = 30) -> None:
        """Send a value. A full queue raises `ChannelTimeout` after `timeout`; `None` waits."""
        self._check(value)
        limit = bounds.optional_seconds(timeout, "timeout")
        with anyio.CancelScope() as scope:
            self._waits.add(scope)
            try:
                return await self._channels.send(self._channel, Envelope("", value), limit)
            finally:
                self._waits.remove(scope)
        self._check(value)

    def send_nowait(self, value: T) -> None:
        """Send a value, or raise `ChannelFull`."""
        self._check(value)
        if self._pipe.writers or not self._pipe.has_room(self._channel.capacity):
            raise ChannelFull(f"The queue {self._channel.name!r} is full.")
        self._pipe.put(Envelope("", value))

    def __enter__(self) -> Self:
        if self._channel.mode != "queue":
            most = TOPIC_BACKLOG if self._channel.mode == "topic" else 1
            self._subscription = self._reading.enter_context(self._pipe.subscribe(most))
            self._subscription.messages.extend(self._pipe.messages)
        return self

    def __exit__(self, *details: object) -> None:
        self._reading.close()
        self._subscription = None

    def __aiter__(self) -> Self:
        if self._channel.mode != "queue" and self._subscription is None:
            raise ConfigError(
                f"Reading the {self._channel.mode} {self._channel.name!r} needs a subscription.",
                code="NOT_SUBSCRIBED",
                hint="Iterate inside `with handle:`.",
            )
        return self

    async def __anext__(self) -> T:
        source = self._subscription
        messages: deque[Envelope] = source.messages if source else self._pipe.messages
        take: Callable[[], Envelope] = messages.popleft if source else self._pipe.take
        if not self._closed:
            with anyio.CancelScope() as scope:
                self._waits.add(scope)
                try:
                    await (source.line if source else self._pipe.readers).wait(
                        lambda: bool(messages)
                    )
                finally:
                    self._waits.remove(scope)
        if not messages:
            raise StopAsyncIteration
        value: T = take().open(self._channel)
        return value

    def _check(self, value: T) -> None:
        if self._closed:
            raise ChannelClosed(
                f"The channel {self._channel.name!r} is closed: run {self._run_id} is not going."
            )
        check_message(self._channel, value)

    def _close(self) -> None:
        self._closed = True
        for scope in self._waits:
            scope.cancel()

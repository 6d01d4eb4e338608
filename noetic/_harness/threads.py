"""Conversations that go on from turn to turn."""

from typing import TypedDict, Unpack

from noetic._harness.launch import Settings


class ContextOptions(TypedDict, total=False):
    """The harness's options for layers and threads."""


class Threads:
    """The part of the harness that serves chats."""

    _settings: Settings

    def _set_up_context(self, **options: Unpack[ContextOptions]) -> None:
        """Called once `_settings` is set."""

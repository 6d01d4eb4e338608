"""The protocol of a store for runs."""

from typing import Protocol


class Journal(Protocol):
    """Keeps the effects of runs."""

"""The right to write a run, which each store gives in its own way."""

from abc import ABC, abstractmethod
from collections.abc import Mapping


class Claim(ABC):
    """The sole right to write one run. Its writes come one at a time."""

    @abstractmethod
    async def write(self, entries: Mapping[str, str | None], /) -> None:
        """Store all the entries durably, or none. `None` deletes a key.

        Raises:
            JournalError: The claim was released or lost, or the store failed.
        """

    def write_at_once(self, entries: Mapping[str, str | None], /) -> bool:
        """Do as `write` does if that is too quick to hold up the event loop, and say whether.

        It is optional, and spares a local store the cost of a wait that cannot be cancelled.
        """
        return False

    @abstractmethod
    async def release(self) -> None:
        """Give up the claim. It never raises: a claim that cannot be released lapses."""

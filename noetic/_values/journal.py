"""The protocol of a store for runs."""

from collections.abc import Mapping
from typing import Protocol


class Claim(Protocol):
    """The sole right to write one run."""

    async def write(self, entries: Mapping[str, str | None], /) -> None:
        """Store all the entries durably, or none. `None` deletes a key.

        Raises:
            JournalError: The claim was released or lost, or the store failed.
        """
        ...

    async def release(self) -> None:
        """Give up the claim. It never raises: a claim that cannot be released lapses."""
        ...


class Journal(Protocol):
    """Keeps runs. A run is a set of entries, each a text under a key, and exists while it has any.

    Every failure is a `JournalError`. The methods may be called from several event loops.
    """

    async def claim(self, run_id: str, /) -> Claim | None:
        """Take a run, new or stored, for writing. Gives `None` while a living owner has it."""
        ...

    async def is_claimed(self, run_id: str, /) -> bool:
        """Whether a living owner has the run."""
        ...

    async def read(self, run_id: str, /) -> dict[str, str]:
        """Give a run's entries as of one moment. An unknown run has none."""
        ...

    async def find(self, key: str, /) -> dict[str, str]:
        """Give the text under `key` in every run that has it, by run id.

        Only keys that start with a lower-case letter are looked for, so a store may index those.
        """
        ...

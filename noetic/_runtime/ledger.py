"""What has been spent, and what is held for calls in flight."""

from __future__ import annotations

from collections.abc import Iterator

from noetic._runtime.waiting import Line
from noetic._values.usage import NO_USAGE, Budget, Usage


class Ledger:
    """The spend of a run or a spawn. It also counts in every ledger above."""

    __slots__ = ("budget", "held", "limited", "line", "parent", "usage")

    def __init__(self, parent: Ledger | None = None, budget: Budget | None = None) -> None:
        self.parent: Ledger | None = parent
        self.budget: Budget | None = budget
        self.usage: Usage = NO_USAGE
        self.held: dict[object, Usage] = {}
        above = parent.limited if parent else ()
        # The ledgers, from this one up, whose budgets limit model calls.
        self.limited: tuple[Ledger, ...] = above
        if budget and (budget.calls or budget.tokens or budget.cost):
            self.limited = (self, *above)
        self.line: Line = parent.line if parent and above else Line()

    def charge(self, usage: Usage) -> None:
        for ledger in self._upwards():
            ledger.usage += usage

    def _upwards(self) -> Iterator[Ledger]:
        ledger: Ledger | None = self
        while ledger is not None:
            yield ledger
            ledger = ledger.parent

"""Sharing one trip to a worker thread among the calls that are in flight on an event loop."""

import copy
from collections import OrderedDict
from collections.abc import Sequence

import anyio

from noetic._decisions.local.engine import Engine, Job, Reading
from noetic._values.errors import NoeticError

# Enough to sort texts into batches of like length, and little enough to wait for when cancelled.
_CHARACTERS_PER_TRIP = 64_000
_JOBS_PER_TRIP = 1024


class Batcher:
    """Callers take turns, and one whose jobs are not done yet does everyone's.

    There is no task of its own to stop, and a cancelled caller only passes the turn on.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._turn = anyio.Lock(fast_acquire=True)
        self._waiting: OrderedDict[Job, None] = OrderedDict()
        self._done: dict[Job, Reading | NoeticError] = {}

    async def read(self, jobs: Sequence[Job]) -> list[Reading]:
        self._waiting.update(dict.fromkeys(jobs))
        try:
            async with self._turn:
                return [await self._reading(job) for job in jobs]
        finally:
            for job in jobs:
                self._waiting.pop(job, None)
                self._done.pop(job, None)

    async def _reading(self, job: Job) -> Reading:
        while job not in self._done:
            await anyio.lowlevel.checkpoint()  # Calls that are about to start join this trip.
            await self._make_trip()
        outcome = self._done[job]
        if isinstance(outcome, NoeticError):
            # Each caller's error gets the path of its own step.
            raise copy.copy(outcome) from outcome.__cause__
        return outcome

    async def _make_trip(self) -> None:
        jobs: list[Job] = []
        characters = 0
        for job in self._waiting:
            jobs.append(job)
            characters += len(job.text)
            if characters >= _CHARACTERS_PER_TRIP or len(jobs) == _JOBS_PER_TRIP:
                break
        outcomes: Sequence[Reading | NoeticError]
        try:
            outcomes = await anyio.to_thread.run_sync(
                self._engine.read,
                jobs,
                # A download or a fit is too long to wait for. It ends by itself, and is kept.
                abandon_on_cancel=not self._engine.is_ready_for(jobs),
                limiter=anyio.CapacityLimiter(1),  # Slow plain steps may fill anyio's own.
            )
        except NoeticError as error:
            jobs = list(self._waiting)  # Or each of them would wait for the same failure in turn.
            outcomes = [error] * len(jobs)
        for index, job in enumerate(jobs):
            if job in self._waiting:
                del self._waiting[job]
                self._done[job] = outcomes[index]

"""Stores that record runs, so that they can pause, resume and outlive their process."""

from noetic._journal.base import Journal
from noetic._journal.claim import Claim
from noetic._journal.inspection import RunDetails, RunInfo, StepRecord
from noetic._journal.memory import MemoryJournal
from noetic._journal.sqlite import SQLiteJournal
from noetic._values.pauses import Finished

__all__ = [
    "Claim",
    "Finished",
    "Journal",
    "MemoryJournal",
    "RunDetails",
    "RunInfo",
    "SQLiteJournal",
    "StepRecord",
]

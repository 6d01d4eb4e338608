"""Stores that record runs, so that they can pause, resume and outlive their process."""

from noetic._journal.base import BaseJournal
from noetic._journal.inspection import RunDetails, RunInfo, StepRecord
from noetic._journal.memory import MemoryJournal
from noetic._journal.sqlite import SQLiteJournal
from noetic._values.journal import Claim, Journal
from noetic._values.pauses import Finished

__all__ = [
    "BaseJournal",
    "Claim",
    "Finished",
    "Journal",
    "MemoryJournal",
    "RunDetails",
    "RunInfo",
    "SQLiteJournal",
    "StepRecord",
]

"""Runs on Temporal, spread over many workers. It needs the `temporal` extra, and asyncio."""

from noetic._temporal.limits import TemporalLimits
from noetic._temporal.runner import TemporalRun, TemporalRunner
from noetic._temporal.worker import TemporalWorker

__all__ = ["TemporalLimits", "TemporalRun", "TemporalRunner", "TemporalWorker"]

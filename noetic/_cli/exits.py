"""Exit codes, and the error for what a user got wrong."""

from noetic.errors import ConfigError, NoeticError, RunPaused

FAILED = 1
MISUSED = 2
PAUSED = 3


class UsageError(NoeticError):
    """An argument, or a file as a whole, cannot be used."""


def code_for(error: Exception) -> int:
    if isinstance(error, RunPaused):
        return PAUSED
    return MISUSED if isinstance(error, UsageError | ConfigError | OSError) else FAILED

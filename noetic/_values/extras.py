"""The error for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from noetic._values.errors import ConfigError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that an extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"This needs the {extra!r} extra, and {error.name} is not installed.",
            code="MISSING_EXTRA",
            hint=f'Run: pip install "noetic[{extra}]" (in a checkout: pip install ".[{extra}]").',
        ) from error

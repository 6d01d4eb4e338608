"""The mypy plugin: what annotations cannot say about pipelines."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mypy.plugin import Plugin


def plugin(version: str) -> type[Plugin]:
    """The entry point that mypy calls, with its version."""
    from noetic._mypy.hooks import NoeticPlugin

    return NoeticPlugin

"""The `noetic` command."""

from noetic._cli.entry import main

__all__ = ["main"]

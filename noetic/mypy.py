"""The mypy plugin. Turn it on with `plugins = ["noetic.mypy"]`."""

from noetic._mypy import plugin

__all__ = ["plugin"]

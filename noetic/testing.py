"""Stand-ins for models, for your tests."""

from noetic._testing.scripted import ScriptedDecider, ScriptedModel

__all__ = ["ScriptedDecider", "ScriptedModel"]

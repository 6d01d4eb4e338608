"""Tool calls that a weaker model wrote as JSON in its text."""

import json
from collections.abc import Container

from noetic._values.items import ToolCall
from noetic._values.json_text import json_values

_ARGUMENT_KEYS = ("arguments", "parameters")


def written_calls(text: str, offered: Container[str]) -> list[ToolCall]:
    """Only an object that names an offered tool and has arguments counts."""
    if '"name"' not in text:
        return []
    calls = []
    for value in json_values(text):
        for candidate in value if isinstance(value, list) else [value]:
            if (call := _as_call(candidate)) is not None and call.name in offered:
                calls.append(call)
    return calls


def _as_call(candidate: object) -> ToolCall | None:
    if isinstance(candidate, dict) and isinstance(candidate.get("function"), dict):
        candidate = candidate["function"]
    if not isinstance(candidate, dict) or not isinstance(candidate.get("name"), str):
        return None
    arguments = next((candidate[key] for key in _ARGUMENT_KEYS if key in candidate), None)
    if isinstance(arguments, dict):
        return ToolCall(candidate["name"], json.dumps(arguments))
    return ToolCall(candidate["name"], arguments) if isinstance(arguments, str) else None

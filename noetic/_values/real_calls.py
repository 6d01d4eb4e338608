"""The switch with which tests forbid requests to real models."""

from noetic._values.errors import ConfigError

# One entry for each open `forbid_real_calls` block. It is not a context variable, because the
# ban must also hold in threads and event loops that were started before the block.
bans: list[object] = []


def check_real_call(model: str) -> None:
    if bans:
        raise ConfigError(
            f"A request to {model} was stopped by forbid_real_calls.",
            code="REAL_CALL_FORBIDDEN",
            hint="Use a ScriptedModel, a ScriptedDecider or a recording in this test.",
        )

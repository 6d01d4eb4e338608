"""For your tests: scripted models, recordings, a ban on real calls, and contract checks."""

from noetic._testing.journal_contract import check_journal
from noetic._testing.model_contracts import (
    check_chat_model,
    check_decision_model,
    check_embedding_model,
)
from noetic._testing.real_calls import forbid_real_calls
from noetic._testing.recordings import Recording
from noetic._testing.scripted import ScriptedDecider, ScriptedModel

__all__ = [
    "Recording",
    "ScriptedDecider",
    "ScriptedModel",
    "check_chat_model",
    "check_decision_model",
    "check_embedding_model",
    "check_journal",
    "forbid_real_calls",
]

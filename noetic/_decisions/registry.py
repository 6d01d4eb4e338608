"""Decision and embedding models by name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from noetic._decisions.chat_decider import ChatDecider
from noetic._decisions.openai_decisions import OpenAIDecisions
from noetic._decisions.system_one import SystemOne
from noetic._models import registry
from noetic._models.prices import price_of
from noetic._values.chat import ChatModel, EmbeddingModel
from noetic._values.deciding import DecisionModel
from noetic._values.usage import Usage

if TYPE_CHECKING:
    from noetic._decisions.local import Local


def decision_model(model: str | ChatModel) -> DecisionModel:
    match model.split(":", 1) if isinstance(model, str) else None:
        case ["local", *_]:
            return _local(str(model))
        case ["typesafe", name]:
            return SystemOne(name)
        case ["systemone", rest]:
            provider, name = registry.split_name(rest)
            return SystemOne(name) if provider == "typesafe" else SystemOne(name, provider=provider)
        case ["openai-decisions", name]:
            return OpenAIDecisions(name)
    return ChatDecider(model)


def embedding_model(name: str) -> EmbeddingModel:
    return _local(name) if _is_local(name) else registry.embedding_model(name)


def price_by_name(model: object, usage: Usage) -> float | None:
    """Price a model, or a name without making its model."""
    return 0.0 if isinstance(model, str) and _is_local(model) else price_of(model, usage)


def _is_local(name: str) -> bool:
    return name.partition(":")[0] == "local"


def _local(name: str) -> Local:
    from noetic._decisions.local import Local

    encoder = name.partition(":")[2]
    return Local(encoder) if encoder else Local()

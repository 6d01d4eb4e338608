"""Models by name."""

from noetic._values.chat import ChatModel, EmbeddingModel
from noetic._values.errors import ConfigError


def chat_model(name: str) -> ChatModel:
    raise ConfigError(f"No provider is known for {name!r}.", code="UNKNOWN_PROVIDER")


def embedding_model(name: str) -> EmbeddingModel:
    raise ConfigError(f"No provider is known for {name!r}.", code="UNKNOWN_PROVIDER")

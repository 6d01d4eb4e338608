"""Decision and embedding models by name."""

from noetic._models import registry
from noetic._values.chat import EmbeddingModel
from noetic._values.deciding import DecisionModel
from noetic._values.errors import ConfigError


def decision_model(model: object) -> DecisionModel:
    raise ConfigError(f"No decision model is known for {model!r}.", code="UNKNOWN_PROVIDER")


def embedding_model(name: str) -> EmbeddingModel:
    return registry.embedding_model(name)

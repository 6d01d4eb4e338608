"""Models, their wrappers, and the types for writing your own."""

from noetic._models.anthropic import Anthropic
from noetic._models.embeddings import OllamaEmbeddings, OpenAIEmbeddings
from noetic._models.hosted import ModelOptions
from noetic._models.ollama import Ollama
from noetic._models.openai_chat import OpenAIChat
from noetic._models.openai_responses import OpenAIResponses
from noetic._models.prices import Price
from noetic._models.providers import Provider, register_provider
from noetic._values.calls import Delta, ModelCall
from noetic._values.chat import (
    ChatModel,
    ChatReply,
    ChatRequest,
    EmbeddingModel,
    Embeddings,
    OutputSpec,
    TokenLogprobs,
    ToolSpec,
)
from noetic._values.deciding import DecisionModel, DecisionReply, DecisionRequest, Distribution

__all__ = [
    "Anthropic",
    "ChatModel",
    "ChatReply",
    "ChatRequest",
    "DecisionModel",
    "DecisionReply",
    "DecisionRequest",
    "Delta",
    "Distribution",
    "EmbeddingModel",
    "Embeddings",
    "ModelCall",
    "ModelOptions",
    "Ollama",
    "OllamaEmbeddings",
    "OpenAIChat",
    "OpenAIEmbeddings",
    "OpenAIResponses",
    "OutputSpec",
    "Price",
    "Provider",
    "TokenLogprobs",
    "ToolSpec",
    "register_provider",
]

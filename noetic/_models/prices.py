"""What a call costs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from noetic._values.errors import ConfigError
from noetic._values.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_LISTED_AS = {
    "gemini": "google",
    "xai": "x-ai",
    "openai-chat": "openai",
    "openai-responses": "openai",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Price:
    """US dollars for a million tokens. Cached input costs as much as other input by default."""

    input: float
    output: float = 0.0
    cached_input: float | None = None

    def __post_init__(self) -> None:
        for rate in (self.input, self.output, self.cached_input or 0):
            if not isinstance(rate, int | float) or not 0 <= rate < math.inf:
                raise ConfigError(
                    f"A price is {rate!r}.",
                    code="INVALID_PRICE",
                    hint="Give US dollars for a million tokens, 0 or more.",
                )

    def of(self, usage: Usage) -> float:
        """Give the cost of that usage."""
        cached = usage.cached_tokens or 0
        cached_rate = self.input if self.cached_input is None else self.cached_input
        fresh = (usage.input_tokens - cached) * self.input
        return (fresh + cached * cached_rate + usage.output_tokens * self.output) / 1e6


def price_of(model: object, usage: Usage) -> float | None:
    """Ask the model, if it has a `price` method, or else the list. `model` may also be a name."""
    if (own := getattr(model, "price", None)) is not None:
        cost: float | None = own(usage)
        return cost
    return listed_price(model if isinstance(model, str) else getattr(model, "name", ""), usage)


def listed_price(name: str, usage: Usage, *, cache_writes: int = 0) -> float | None:
    """Give the price from the `prices` extra, if that is installed and knows the model."""
    if (listing := _listing(name)) is None:
        return None
    from genai_prices import Usage as Tokens

    provider, model = listing
    tokens = Tokens(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=cache_writes or None,
    )
    try:
        return float(model.calc_price(tokens, provider).total_price)
    except ValueError:  # The counts contradict each other.
        return None


@lru_cache(maxsize=1024)
def _listing(name: str) -> tuple[Provider, ModelInfo] | None:
    provider, _, model = name.partition(":")
    if not model:
        return None
    try:
        from genai_prices.data_snapshot import get_snapshot

        listed_as = _LISTED_AS.get(provider, provider)
        found = get_snapshot().find_provider_model(model, None, listed_as, None)
    except (ModuleNotFoundError, LookupError):
        return None
    # The list also matches parts of a name, and a proxy called `my-openai` has its own prices.
    return found if found[0].id == listed_as else None

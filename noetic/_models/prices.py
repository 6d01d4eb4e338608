"""What a call costs."""

from noetic._values.usage import Usage


def price_of(model: object, usage: Usage) -> float | None:
    """Ask the model, if it has a `price` method. `model` may also be a name."""
    own = getattr(model, "price", None)
    return own(usage) if own is not None else None

"""Context layers, as steps and harnesses hold them."""

from collections.abc import Iterable


class Layer:
    """Something that shapes what models are sent."""


def as_layers(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    return tuple(layers)

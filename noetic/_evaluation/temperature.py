"""Rescaling probabilities by a temperature."""

import math
from collections.abc import Sequence

# What a probability of 0 counts as, so that a model that is sure and wrong can be softened.
_LEAST = 1e-6
# Keeps every result below 1, so that a floor of 1 routes nothing.
_DOUBT = 1e-9
_RANGE = (0.25, 20.0)


def rescaled(probabilities: Sequence[float], temperature: float) -> tuple[float, ...]:
    weights = [max(p, _LEAST) ** (1 / temperature) for p in probabilities]
    total = sum(weights)
    return tuple((1 - 2 * _DOUBT) * w / total + _DOUBT / len(weights) for w in weights)


def fitted_temperature(labelled: Sequence[tuple[Sequence[float], int]]) -> float:
    """Make the right outcomes likeliest. With few examples the result stays close to 1."""

    def cost(logarithm: float) -> float:
        temperature = math.exp(logarithm)
        surprise = -sum(math.log(rescaled(given, temperature)[right]) for given, right in labelled)
        return surprise + 2 * logarithm**2

    low, high = map(math.log, _RANGE)
    while high - low > 0.01:
        middle = (low + high) / 2
        if cost(middle - 0.001) < cost(middle + 0.001):
            high = middle
        else:
            low = middle
    return round(math.exp((low + high) / 2), 3)

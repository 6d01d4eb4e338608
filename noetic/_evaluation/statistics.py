"""Estimates with their intervals, and the exact binomial test."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

_Z = statistics.NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, slots=True)
class Estimate:
    """A measured `value`, and its 95% interval from `low` to `high`."""

    value: float
    low: float
    high: float


def proportion(hits: int, count: int) -> Estimate:
    """The interval is Wilson's."""
    share, pull = hits / count, _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    reach = _Z * math.sqrt(share * (1 - share) / count + pull / (4 * count)) / (1 + pull)
    low, high = max(0.0, centre - reach), min(1.0, centre + reach)
    return Estimate(share, min(low, share), max(high, share))


def mean(values: Sequence[float], *, most: float = math.inf) -> Estimate:
    """The interval is the normal one, kept from 0 to `most`. One value gives it no width."""
    centre = max(0.0, statistics.fmean(values))
    squares = math.fsum((value - centre) ** 2 for value in values)
    reach = _Z * math.sqrt(squares / max(1, len(values) - 1) / len(values))
    return Estimate(centre, max(0.0, centre - reach), min(most, centre + reach))


def chance_of_so_few(errors: int, count: int, rate: float) -> float:
    """Give the chance of `errors` or fewer in `count` tries that each err at `rate`."""
    if errors >= count:
        return 1.0
    log_hit, log_miss, log_all = math.log(rate), math.log1p(-rate), math.lgamma(count + 1)
    return math.fsum(
        math.exp(
            log_all
            - math.lgamma(k + 1)
            - math.lgamma(count - k + 1)
            + k * log_hit
            + (count - k) * log_miss
        )
        for k in range(errors + 1)
    )

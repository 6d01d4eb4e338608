"""Choosing a floor that keeps the error under a limit, with a stated confidence.

The floors are tested from high to low, each by an exact binomial test. A few are starts, which
share the allowed chance of a false promise. A floor that passes hands its share to the next, and
one that fails loses it (the fallback procedure), so that the chance that any floor passes wrongly
stays within the allowance. The floors and the starts come from the fitting examples alone.
"""

import bisect
import math
from collections.abc import Iterable
from itertools import accumulate

from noetic._evaluation.statistics import chance_of_so_few

# A rescaled confidence is always below 1.
ROUTE_NOTHING = 1.0
_GRID = [step / 100 for step in range(100)]
# The starts, as fractions of the most promising coverage. The first one is there in case the
# fitting examples were lucky.
_STARTS = (0.6, 1.0)
# A start should expect this many times the fewest examples that can pass.
_HEADROOM = 1.2


class Scores:
    """Answers, as their confidence and whether they were right, most confident first."""

    def __init__(self, answers: Iterable[tuple[float, bool]]) -> None:
        ranked = sorted(answers, key=lambda answer: -answer[0])
        self.confidences = [confidence for confidence, _ in ranked]
        self._errors = [0, *accumulate(not is_right for _, is_right in ranked)]

    def at(self, floor: float) -> tuple[int, int]:
        """Count the errors, and the answers, that reach the floor."""
        routed = bisect.bisect_right(self.confidences, -floor, key=lambda confidence: -confidence)
        return self._errors[routed], routed


def fewest_to_pass(max_error: float, confidence: float) -> int:
    """Give how many routed examples a floor needs, when none of them is wrong."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-max_error))


def choose_floor(fitting: Scores, testing: Scores, max_error: float, confidence: float) -> float:
    starts = _starts(fitting, len(testing.confidences), max_error, confidence)
    allowed = 0.0
    best, most_routed = ROUTE_NOTHING, 0
    for floor in sorted({*fitting.confidences, *_GRID}, reverse=True):
        allowed += starts.count(floor) * (1 - confidence) / len(starts)
        errors, routed = testing.at(floor)
        if not allowed or chance_of_so_few(errors, routed, max_error) > allowed:
            allowed = 0.0
        # A lower floor that routes no more examples would only let in what was never measured.
        elif (routed := routed + fitting.at(floor)[1]) > most_routed:
            best, most_routed = floor, routed
    return best


def _starts(fitting: Scores, tests: int, max_error: float, confidence: float) -> list[float]:
    """Guess which floors are likeliest to pass. A poor guess costs coverage, not the promise."""
    confidences = fitting.confidences
    if not confidences or not tests:
        return [0.0]
    expected_errors = [0.0, *accumulate(1 - confidence for confidence in confidences)]

    def evidence(floor: float) -> float:
        errors, routed = fitting.at(floor)
        rate = min(max((errors + expected_errors[routed]) / (2 * routed), 1e-9), max_error)
        right, least_right = 1 - rate, 1 - max_error
        return routed * (rate * math.log(rate / max_error) + right * math.log(right / least_right))

    # The floor at the k-th of n confidences routes k / (n + 1) of new inputs, on average.
    slots = len(confidences) + 1
    least = math.ceil(slots * _HEADROOM * fewest_to_pass(max_error, confidence) / tests)
    if least >= slots:
        return [0.0]
    best = max(least, fitting.at(max(confidences, key=evidence))[1])
    ranks = [round(best * fraction) for fraction in _STARTS]
    return [confidences[rank - 1] for rank in ranks if rank >= least]

"""The probability of each code, from the tokens of the one that a model wrote."""

import math
from collections.abc import Iterator, Sequence

from noetic._decisions.asking import Unusable, normalised
from noetic._values.chat import TokenLogprobs

# A grammar can force a code on a model that wanted to write something else altogether.
_LEAST_MASS_ON_CODES = 0.001


def code_probabilities(
    tokens: Sequence[TokenLogprobs], start: int, codes: Sequence[str], written: int
) -> list[float]:
    """`codes[written]` and its closing quote stand at `start` in the tokens' text.

    Each token of that code splits what probability is left. An alternative that leads away from
    it was never continued, so the codes that it begins share its probability evenly.
    """
    endings = [f'{code}"'.lower() for code in codes]
    found = [0.0] * len(codes)
    alive, mass = set(range(len(codes))), 1.0
    for token, lead, done in _covering(tokens, start):
        if len(alive) == 1:
            break
        listed = {**dict(token.alternatives), token.token: token.logprob}
        chances = {text: _chance(logprob) for text, logprob in listed.items()}
        # An empty token, or one that does not reach the code, says nothing about it.
        fitting = {
            text: {i for i in alive if _agree(endings[i], (done + text[len(lead) :]).lower())}
            for text in chances
            if text.startswith(lead) and len(text) > len(lead)
        }
        branches = [(fits, chances[text]) for text, fits in fitting.items() if fits]
        if unlisted := alive.difference(*fitting.values()):
            rest = max(0.0, 1 - sum(chances.values()))
            branches.append((unlisted, min(rest, len(unlisted) * min(chances.values()))))
        if written not in fitting[token.token]:
            raise Unusable("The log-probabilities do not match the reply.")
        total = sum(chance for _, chance in branches)
        if total < _LEAST_MASS_ON_CODES:
            raise Unusable("The model gave next to no probability to any of the outcomes.")
        # A model that mostly wanted to write something else has not chosen among the codes.
        elsewhere = sum(chances[text] for text, fits in fitting.items() if not fits)
        if elsewhere > total:
            branches.append((alive, elsewhere - total))
            total = elsewhere
        alive = fitting[token.token]
        for fits, chance in branches:
            if fits is not alive:
                for index in fits:
                    found[index] += mass * chance / total / len(fits)
        mass *= chances[token.token] / total
    found[written] += mass
    return list(normalised(found))


def _covering(
    tokens: Sequence[TokenLogprobs], start: int
) -> Iterator[tuple[TokenLogprobs, str, str]]:
    """Give each token from `start` on, its part before `start`, and the text from there to it."""
    position, done = 0, ""
    for token in tokens:
        skipped = max(0, start - position)
        position += len(token.token)
        if len(token.token) > skipped:
            yield token, token.token[:skipped], done
            done += token.token[skipped:]


def _agree(ending: str, text: str) -> bool:
    return ending.startswith(text) or text.startswith(ending)


def _chance(logprob: float) -> float:
    if math.isnan(logprob) or logprob > 1e-3:
        raise Unusable(f"The server gave {logprob} for a log-probability.")
    return math.exp(min(logprob, 0))

"""The questions that `decide` asks."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, Generic, Literal, Self, TypeVar, cast, get_args, get_origin, overload

from typing_extensions import TypeForm

from noetic._values import bounds
from noetic._values.answers import Answer, BooleanAnswer, ChoiceAnswer, Refusal, ScoreAnswer
from noetic._values.errors import ConfigError

K = TypeVar("K", bound=str)
Key = TypeVar("Key", bound=str | bool)
A_co = TypeVar("A_co", covariant=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Question(Generic[Key, A_co]):
    """One question. Build it with `boolean`, `choice` or `score`.

    `descriptions` and `examples` line up with `outcomes`, which for a boolean are `True`, then
    `False`. On a `Questions` class it is the question; on an instance, the answer.
    """

    kind: Literal["boolean", "choice", "score"]
    instructions: str
    outcomes: tuple[Key, ...]
    descriptions: tuple[str | None, ...] = field(repr=False)
    examples: tuple[tuple[str, ...], ...] = field(repr=False)
    threshold: float = 0.5

    @overload
    def __get__(self, instance: None, owner: type[object], /) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type[object], /) -> A_co | Refusal: ...
    def __get__(self, instance: object, owner: type[object], /) -> Self | A_co | Refusal:
        # An instance keeps its answers as attributes of its own, which hide this one.
        return self

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The outcomes as plain text; `true` and `false` for a boolean."""
        return ("true", "false") if self.kind == "boolean" else tuple(map(str, self.outcomes))

    @cached_property
    def digest(self) -> str:
        """A hash of everything that a model is told about the question."""
        parts = [self.kind, self.instructions, self.labels, self.descriptions, self.examples]
        return hashlib.sha256(json.dumps([*parts, self.threshold]).encode()).hexdigest()


AnyQuestion = Question[Any, Answer]


def answer_from(
    question: AnyQuestion, probabilities: Sequence[float], source: str, pick: int | None = None
) -> Answer:
    """Build the answer from probabilities that sum to 1. `pick` breaks a tie at the top."""
    if question.kind == "boolean":
        yes = probabilities[0]
        return BooleanAnswer(yes >= question.threshold, yes, source=source)
    confidence = max(probabilities)
    if pick is None or probabilities[pick] < confidence:
        pick = probabilities.index(confidence)
    by_outcome = dict(zip(question.outcomes, probabilities, strict=True))
    if question.kind == "choice":
        return ChoiceAnswer(question.outcomes[pick], confidence, by_outcome, source=source)
    mean = sum(level * p for level, p in enumerate(probabilities))
    return ScoreAnswer(mean, question.outcomes[pick], confidence, by_outcome, source=source)


def boolean(
    instructions: str = "",
    *,
    criteria: Mapping[bool, str] | None = None,
    threshold: float = 0.5,
    examples: Mapping[bool, Iterable[str]] | None = None,
) -> Question[bool, BooleanAnswer]:
    """Ask whether something holds. The answer is yes when its probability reaches `threshold`.

    `criteria` says what `True` and `False` mean, and `examples` gives texts of each.
    """
    if isinstance(instructions, str) and not instructions.strip() and not criteria:
        raise _invalid("A boolean question has neither instructions nor criteria.")
    bounds.probability(threshold, "threshold")
    described = {as_boolean_key(key): text for key, text in _keyed(criteria, "criteria").items()}
    return _question("boolean", instructions, (True, False), described, examples, threshold)


# Keys typed `K` would widen a `Literal` to `str`, and routes on it would go unchecked.
@overload
def choice(
    choices: TypeForm[K],
    instructions: str = "",
    *,
    descriptions: Mapping[Any, str] | None = None,
    examples: Mapping[Any, Iterable[str]] | None = None,
) -> Question[K, ChoiceAnswer[K]]: ...
@overload
def choice(
    choices: Sequence[K] | Mapping[K, str | None],
    instructions: str = "",
    *,
    descriptions: Mapping[K, str] | None = None,
    examples: Mapping[K, Iterable[str]] | None = None,
) -> Question[K, ChoiceAnswer[K]]: ...
def choice(
    choices: object,
    instructions: str = "",
    *,
    descriptions: Mapping[Any, str] | None = None,
    examples: Mapping[Any, Iterable[str]] | None = None,
) -> Question[Any, Any]:
    """Ask which of 1 to 255 choices fits.

    `choices` is a `Literal`, a `StrEnum`, a list, or a mapping to descriptions. `examples` maps a
    choice to texts that belong to it.
    """
    outcomes, described = _outcomes(choices, "choices", 1, 255)
    described |= _keyed(descriptions, "descriptions")
    return _question("choice", instructions, outcomes, described, examples)


@overload
def score(
    levels: TypeForm[K],
    instructions: str = "",
    *,
    descriptions: Mapping[Any, str] | None = None,
    examples: Mapping[Any, Iterable[str]] | None = None,
) -> Question[K, ScoreAnswer[K]]: ...
@overload
def score(
    levels: Sequence[K] | Mapping[K, str | None],
    instructions: str = "",
    *,
    descriptions: Mapping[K, str] | None = None,
    examples: Mapping[K, Iterable[str]] | None = None,
) -> Question[K, ScoreAnswer[K]]: ...
def score(
    levels: object,
    instructions: str = "",
    *,
    descriptions: Mapping[Any, str] | None = None,
    examples: Mapping[Any, Iterable[str]] | None = None,
) -> Question[Any, Any]:
    """Ask where something stands on 2 to 10 levels, lowest first. They are given as in `choice`."""
    outcomes, described = _outcomes(levels, "levels", 2, 10)
    described |= _keyed(descriptions, "descriptions")
    return _question("score", instructions, outcomes, described, examples)


def as_boolean_key(key: object) -> object:
    return {"true": True, "false": False}.get(key, key) if isinstance(key, str) else key


def _outcomes(
    given: object, noun: str, least: int, most: int
) -> tuple[tuple[str, ...], dict[object, str | None]]:
    listed = _listed(getattr(given, "__value__", given), noun)
    if not least <= len(listed) <= most:
        raise _invalid(f"A question has {len(listed)} {noun}; it needs {least} to {most}.")
    for position, outcome in enumerate(listed):
        if not isinstance(outcome, str) or not outcome.strip():
            raise _invalid(f"Item {position} of the {noun} is {outcome!r}; each must be some text.")
        if listed.index(outcome) < position:
            raise _invalid(f"Item {position} of the {noun} is a duplicate: {outcome!r}.")
    return cast("tuple[str, ...]", listed), dict(given) if isinstance(given, Mapping) else {}


def _listed(given: object, noun: str) -> tuple[object, ...]:
    if get_origin(given) is Literal:
        return get_args(given)
    if members := get_args(given):
        return tuple(outcome for member in members for outcome in _listed(member, noun))
    if isinstance(given, type) and issubclass(given, Enum):
        return tuple(given)
    if isinstance(given, Sequence | Mapping) and not isinstance(given, str):
        return tuple(given)
    raise _invalid(f"The {noun} are {given!r}; give a Literal, a StrEnum, a list or a mapping.")


def _question(
    kind: Literal["boolean", "choice", "score"],
    instructions: str,
    outcomes: tuple[Any, ...],
    descriptions: Mapping[object, str | None],
    examples: Mapping[Any, Iterable[str]] | None,
    threshold: float = 0.5,
) -> Question[Any, Any]:
    bounds.one_of(instructions, f"instructions of a {kind} question", str)
    for outcome, text in descriptions.items():
        bounds.one_of(text, f"The description of {outcome!r}", None, str)
    examples = _keyed(examples, "examples")
    for noun, keys in (("description", descriptions), ("list of examples", examples)):
        for key in keys:
            if key not in outcomes:
                raise _invalid(f"There is a {noun} for {key!r}, which is not one of {outcomes}.")
    return Question(
        kind=kind,
        instructions=instructions,
        outcomes=outcomes,
        descriptions=tuple(descriptions.get(outcome) for outcome in outcomes),
        examples=tuple(_texts(examples.get(outcome, ()), outcome) for outcome in outcomes),
        threshold=threshold,
    )


def _keyed(given: object, noun: str) -> Mapping[Any, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise _invalid(f"The {noun} are a {type(given).__name__}; give a mapping by outcome.")
    return given or {}


def _texts(given: Iterable[str], outcome: object) -> tuple[str, ...]:
    texts = tuple(given) if isinstance(given, Iterable) else (given,)
    if isinstance(given, str) or not all(isinstance(text, str) for text in texts):
        raise _invalid(f"The examples of {outcome!r} must be a list of texts.")
    return texts


def _invalid(message: str) -> ConfigError:
    return ConfigError(message, code="INVALID_DECIDE_QUESTIONS")

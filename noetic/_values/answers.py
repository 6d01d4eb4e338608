"""What a decision gives for one question."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Generic, Literal, TypeAlias

from typing_extensions import TypeVar

K = TypeVar("K", bound=str, default=str)


@dataclass(frozen=True, slots=True)
class Refusal:
    """The model did not answer this question, for `reason`."""

    reason: str
    _: KW_ONLY
    source: str = ""
    type: Literal["refusal"] = field(default="refusal", repr=False)


@dataclass(frozen=True, slots=True)
class BooleanAnswer:
    """`probability` is that of yes. `source` says where it came from."""

    value: bool
    probability: float
    _: KW_ONLY
    source: str = ""
    type: Literal["boolean"] = field(default="boolean", repr=False)

    @property
    def confidence(self) -> float:
        """The probability of `value`."""
        return self.probability if self.value else 1 - self.probability


@dataclass(frozen=True, slots=True)
class ChoiceAnswer(Generic[K]):
    """`value` is the likeliest choice, and `confidence` is its probability."""

    value: K
    confidence: float
    probabilities: dict[K, float]
    _: KW_ONLY
    source: str = ""
    type: Literal["choice"] = field(default="choice", repr=False)


@dataclass(frozen=True, slots=True)
class ScoreAnswer(Generic[K]):
    """`value` is the mean level, from 0. `level` is the likeliest, and has `confidence`."""

    value: float
    level: K
    confidence: float
    probabilities: dict[K, float]
    _: KW_ONLY
    source: str = ""
    type: Literal["score"] = field(default="score", repr=False)


Answer: TypeAlias = BooleanAnswer | ChoiceAnswer[str] | ScoreAnswer[str]


def outcome_of(answer: Answer) -> str | bool:
    """Give what the answer routes on, and is scored by."""
    return answer.level if isinstance(answer, ScoreAnswer) else answer.value

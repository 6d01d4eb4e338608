"""A set of questions, whose instances hold the answers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

from noetic._values.answers import Answer, ChoiceAnswer, Refusal, ScoreAnswer
from noetic._values.errors import ModelRefused
from noetic._values.questions import AnyQuestion, Question

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler
    from pydantic_core import CoreSchema

A = TypeVar("A")
Q_co = TypeVar("Q_co", bound="Questions", covariant=True)


class Questions:
    """Subclass this, with a question for each attribute. `decide` gives an instance.

    An answer is read as `answers.name` or `answers["name"]`, and iterating gives the names.
    """

    def __init__(self, answers: Mapping[str, Answer | Refusal], /) -> None:
        vars(self).update(answers)

    def require_all(self) -> Answered[Self]:
        """Give the same answers, typed without `Refusal`.

        Raises:
            ModelRefused: A question was not answered. It names each one, with the reason.
        """
        refused = [f"{n!r} ({a.reason})" for n, a in vars(self).items() if isinstance(a, Refusal)]
        if refused:
            raise ModelRefused(f"{type(self).__name__} has no answer to {', '.join(refused)}.")
        return Answered(self)

    def __getitem__(self, name: str) -> Answer | Refusal:
        answer: Answer | Refusal = vars(self)[name]
        return answer

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Questions) and vars(self) == vars(other)

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={answer!r}" for name, answer in vars(self).items())
        return f"{type(self).__name__}({listed})"

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: object, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        from pydantic_core import core_schema

        def restore(answers: dict[str, Answer | Refusal]) -> Questions:
            asked = questions_of(cls)
            return cls({name: _retyped(a, asked.get(name)) for name, a in answers.items()})

        stored = handler.generate_schema(dict[str, Answer | Refusal])
        restored = core_schema.no_info_after_validator_function(restore, stored)
        return core_schema.json_or_python_schema(
            restored,
            core_schema.union_schema([core_schema.is_instance_schema(cls), restored]),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda answers: vars(answers), return_schema=stored
            ),
        )


class Answered(Generic[Q_co]):
    """Answers with no `Refusal` among them, from `Questions.require_all`.

    Every checker knows the type of `answered[Triage.topic]`. The mypy plugin also knows that of
    `answered.topic`.
    """

    __slots__ = ("_answers",)

    def __init__(self, answers: Q_co, /) -> None:
        self._answers = answers

    @overload
    def __getitem__(self, question: Question[Any, A], /) -> A: ...
    @overload
    def __getitem__(self, question: str, /) -> Answer: ...
    def __getitem__(self, question: object, /) -> object:
        asked = questions_of(type(self._answers))
        name = next((name for name, each in asked.items() if each is question), question)
        if not isinstance(name, str):
            raise KeyError(f"{type(self._answers).__name__} does not ask {question!r}")
        return self._answers[name]

    def __getattr__(self, name: str) -> Any:
        if name == "_answers" or name not in vars(self._answers):
            raise AttributeError(f"There is no question {name!r}.")
        return self._answers[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._answers)

    def __len__(self) -> int:
        return len(self._answers)

    def __repr__(self) -> str:
        return f"Answered({self._answers!r})"


def questions_of(questions: type[Questions]) -> dict[str, AnyQuestion]:
    return {
        name: value
        for base in reversed(questions.__mro__)
        for name, value in vars(base).items()
        if isinstance(value, Question)
    }


def _retyped(answer: Answer | Refusal, question: AnyQuestion | None) -> Answer | Refusal:
    """Turn the labels that JSON kept back into the question's enum members."""
    if question is None or not isinstance(answer, ChoiceAnswer | ScoreAnswer):
        return answer
    members: dict[str, Any] = dict(zip(question.labels, question.outcomes, strict=True))
    probabilities = {members[label]: p for label, p in answer.probabilities.items()}
    if isinstance(answer, ChoiceAnswer):
        return replace(answer, value=members[answer.value], probabilities=probabilities)
    return replace(answer, level=members[answer.level], probabilities=probabilities)

"""A set of questions, whose instances hold the answers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from noetic._values.answers import Answer, ChoiceAnswer, Refusal, ScoreAnswer
from noetic._values.questions import AnyQuestion, Question

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler
    from pydantic_core import CoreSchema


class Questions:
    """Subclass this, with a question for each attribute. `decide` gives an instance.

    An answer is read as `answers.name` or `answers["name"]`, and iterating gives the names.
    """

    def __init__(self, answers: Mapping[str, Answer | Refusal], /) -> None:
        vars(self).update(answers)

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

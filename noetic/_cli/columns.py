"""Matching the names in a file to the names that are wanted."""

from collections.abc import Sequence
from dataclasses import dataclass

from noetic._evaluation.examples import folded

_TEXT_NAMES = ("text", "message", "input", "body", "content", "comment", "description", "question")


@dataclass(frozen=True, slots=True)
class Column:
    """A wanted column. Each of `also` is tried in turn when `name` is not there."""

    name: str
    also: tuple[str, ...] = ()
    required: bool = True

    def positions(self, header: Sequence[str]) -> list[int]:
        names = [folded(cell) for cell in header]
        for wanted in map(folded, (self.name, *self.also)):
            if found := [index for index, name in enumerate(names) if name == wanted]:
                return found
        return []


def text_column(name: str | None) -> Column:
    if name is not None:
        return Column(name)
    forms = ("{}", "{}s", "{} text", "{} body", "customer {}", "ticket {}", "email {}")
    return Column("text", tuple(form.format(word) for form in forms for word in _TEXT_NAMES))

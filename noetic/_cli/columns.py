"""Matching the names in a file to the names that are wanted."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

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


def folded(name: str) -> str:
    """Drop what people vary without meaning to: case, spacing, and `_` or `-` for a space."""
    plain = unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "")
    return re.sub(r"(?:[\s\u200b_]|-(?!\d))+", " ", plain).strip()

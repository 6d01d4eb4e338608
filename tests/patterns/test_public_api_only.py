import ast
from pathlib import Path

import pytest

import noetic.patterns

FILES = sorted((Path(noetic.patterns.__file__).parent / "_patterns").glob("*.py"))


def private_uses(source):
    found = []
    for part in ast.walk(ast.parse(source)):
        names = []
        if isinstance(part, ast.Import):
            names = [alias.name for alias in part.names]
        elif isinstance(part, ast.ImportFrom):
            names = [f"{'noetic._' * part.level}{part.module}.{a.name}" for a in part.names]
        elif isinstance(part, ast.Attribute):
            is_own = isinstance(part.value, ast.Name) and part.value.id == "self"
            if part.attr.startswith("_") and not part.attr.endswith("__") and not is_own:
                found.append(part.attr)
        found += [
            name
            for name in names
            if name.startswith("noetic.") and "._" in name.replace("noetic._patterns.", "noetic.")
        ]
    return found


def test_patterns_use_no_private_name_of_the_library():
    assert len(FILES) > 10
    assert [(file.name, use) for file in FILES for use in private_uses(file.read_text())] == []


@pytest.mark.parametrize(
    "source",
    [
        "import noetic._steps.base",
        "from noetic._values import bounds",
        "from noetic import _runtime",
        "from .._steps import base",
        "step._segment",
    ],
)
def test_the_check_finds_a_private_name(source):
    assert private_uses(source)

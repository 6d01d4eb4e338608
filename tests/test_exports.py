import importlib
import pkgutil
from pathlib import Path

import pytest

import noetic

PINNED = Path(__file__).parent / "exports"
PUBLIC = ["noetic"] + [
    f"noetic.{module.name}"
    for module in pkgutil.iter_modules(noetic.__path__)
    if not module.name.startswith("_")
]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_module_exports_exactly_its_pinned_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted((PINNED / f"{name}.txt").read_text().split())
    assert all(hasattr(module, export) for export in module.__all__)


def test_no_pinned_module_is_gone():
    assert sorted(path.stem for path in PINNED.glob("*.txt")) == sorted(PUBLIC)

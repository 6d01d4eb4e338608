"""`run_code`'s `input_type` and `output_type`."""

from dataclasses import dataclass

import pytest

from noetic import AgentHarness, run_code
from noetic.errors import ConfigError
from noetic.journal import MemoryJournal
from noetic.lowlevel import as_step


@dataclass
class Order:
    item: str


async def test_a_journal_stores_a_lambdas_output_by_its_declared_type():
    made = []
    order = run_code(lambda item: made.append(item) or Order(item), output_type=Order)
    harness = AgentHarness(journal=MemoryJournal())
    assert [await harness.run(order, "tea", run_id="r") for _ in range(2)] == [Order("tea")] * 2
    assert made == ["tea"]


def test_declared_types_replace_annotations_and_are_linked():
    @run_code(input_type=int, output_type=None)
    def drop(value: object) -> object: ...

    assert (drop.input_type, drop.output_type) == (int, None)
    with pytest.raises(ConfigError, match="gives str, but step 'drop' takes int"):
        as_step([run_code(lambda value: "", output_type=str), drop])

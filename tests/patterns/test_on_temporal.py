import uuid

import pytest

from noetic import AgentHarness
from noetic.testing import ScriptedDecider, ScriptedModel
from tests.patterns.test_resume import CASES
from tests.support.temporal import connect, serving


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("name", CASES)
async def test_a_pattern_gives_the_same_output_on_temporal(name):
    client = await connect()
    build, value, script, _ = CASES[name]
    decider = ScriptedDecider(lambda _: {"route": "a"})
    harness, step = AgentHarness(model=ScriptedModel(script), decision_model=decider), build()
    async with serving(client, step, harness=harness) as runner:
        output = await runner.run(step, value, run_id=uuid.uuid4().hex)
    assert output == await harness.run(step, value)

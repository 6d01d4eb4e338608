import pytest

from noetic import AgentHarness, choice, decide
from noetic.errors import ConfigError
from noetic.testing import ScriptedDecider, ScriptedModel


@pytest.mark.parametrize(("kind", "reply"), [(ScriptedModel, "Hi"), (ScriptedDecider, {"q": "a"})])
def test_one_reply_is_not_a_script(kind, reply):
    with pytest.raises(ConfigError, match="Put it in a list"):
        kind(reply)


def test_an_answer_needs_some_weight():
    step = decide({"q": choice(["a", "b"], "Which?")}, model=ScriptedDecider([{"q": {"a": 0}}]))
    with pytest.raises(ConfigError, match="no weight to any outcome of q"):
        AgentHarness().run_sync(step, "text")

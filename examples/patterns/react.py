"""A model with no native tool calls uses a tool by writing text."""

from noetic import AgentHarness, tool
from noetic.patterns import react
from noetic.testing import ScriptedModel


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two whole numbers."""
    return a * b


model = ScriptedModel(
    [
        'Thought: I should not guess.\nAction: multiply\nAction Input: {"a": 127, "b": 43}',
        "Final Answer: 5461",
    ]
)
print(AgentHarness(model=model).run_sync(react([multiply]), "What is 127 times 43?"))

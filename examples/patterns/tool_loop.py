"""A model calls a tool, reads the result, and answers."""

from noetic import AgentHarness, ToolCall, tool
from noetic.patterns import tool_loop
from noetic.testing import ScriptedModel


@tool
def stock(item: str) -> int:
    """Count how many of an item are in the warehouse."""
    return {"kettle": 7, "toaster": 0}[item]


agent = tool_loop([stock], instructions="Answer questions about the warehouse.")

model = ScriptedModel([ToolCall.of("stock", item="kettle"), "There are 7 kettles."])
print(AgentHarness(model=model).run_sync(agent, "How many kettles are there?"))

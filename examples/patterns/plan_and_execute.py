"""A model plans three steps. The two that are independent run at once."""

import json

from noetic import AgentHarness, call_model
from noetic.patterns import plan_and_execute
from noetic.testing import ScriptedModel

steps = [
    {"id": "train", "description": "Price the train."},
    {"id": "coach", "description": "Price the coach."},
    {"id": "compare", "description": "Compare the prices.", "depends_on": ["train", "coach"]},
]
planner = ScriptedModel([json.dumps({"steps": steps}), "Take the coach: it is 30 less."])
findings = {"Price the train": "50", "Price the coach": "20", "Compare": "The coach saves 30."}
researcher = ScriptedModel(
    lambda request: next(found for asked, found in findings.items() if asked in str(request.items))
)

agent = plan_and_execute(call_model(model=researcher), model=planner, concurrency=2)

result = AgentHarness().run_sync(agent, "What is the cheapest way to the coast?")
print(result.results)
print(result.text)

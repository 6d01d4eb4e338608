"""Three samples, one of them wrong, and a vote."""

from noetic import AgentHarness
from noetic.patterns import self_consistency
from noetic.testing import ScriptedModel

model = ScriptedModel(
    [
        "12 less 3 is 9.\nAnswer: 9",
        "A quarter of 12 is 3.\nAnswer: 3",
        "Three quarters.\nAnswer: 9.",
    ]
)
question = "A quarter of a dozen eggs broke. How many are whole?"

vote = AgentHarness(model=model).run_sync(self_consistency(samples=3), question)
print(f"{vote.answer} with {vote.votes} of {vote.samples} votes ({vote.agreement:.0%})")

"""One model drafts, and another sends the draft back until it is good enough."""

from noetic import AgentHarness
from noetic.patterns import generator_critic
from noetic.testing import ScriptedModel

writer = ScriptedModel(["Some changes were made to things", "Fix the crash on an empty basket"])
critic = ScriptedModel(['{"ok": false, "feedback": "Say what changed."}', '{"ok": true}'])

subject = generator_critic(model=writer, critic_model=critic, criteria="It must be specific.")

accepted = AgentHarness().run_sync(subject, "Write a commit subject: empty baskets crashed.")
print(accepted.candidate)

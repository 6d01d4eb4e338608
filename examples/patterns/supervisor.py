"""A supervisor hands tasks to two workers, each with its own budget."""

from noetic import AgentHarness, Budget, ToolCall, call_model
from noetic.patterns import supervisor, worker
from noetic.testing import ScriptedModel

french = call_model(model=ScriptedModel(["Bonjour"]), instructions="Translate into French.")
german = call_model(model=ScriptedModel(["Guten Tag"]), instructions="Translate into German.")
team = supervisor(
    [
        worker("french", french, description="Translates into French.", budget=Budget(calls=2)),
        worker(
            "german",
            german,
            description="Translates into German.",
            budget=Budget(calls=2),
            timeout=60,
        ),
    ],
    concurrency=2,
)

tasks = [ToolCall.of("delegate_french", task="Hello"), ToolCall.of("delegate_german", task="Hello")]
harness = AgentHarness(model=ScriptedModel([tasks, "Bonjour, and Guten Tag."]))
ctx = harness.create_context()
print(harness.run_sync(team, "Say hello in French and German.", ctx))
print(ctx.usage.calls, "model calls in all")

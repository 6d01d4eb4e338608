"""A rule routes one message, the model another, and the default takes the third."""

from noetic import AgentHarness, Step, run_code
from noetic.patterns import router
from noetic.testing import ScriptedDecider


def desk(name: str) -> Step[object, str, str]:
    def take(message: str) -> str:
        return f"{name} takes {message!r}"

    return run_code(take, id=name)


support = router(
    {"billing": desk("billing"), "bugs": desk("bugs")},
    rules={"bugs": lambda message: "Traceback" in message},
    descriptions={"billing": "charges and refunds", "bugs": "something is broken"},
    min_confidence=0.7,
    default=desk("a person"),
)

model = ScriptedDecider([{"route": "billing"}, {"route": {"billing": 0.55, "bugs": 0.45}}])
harness = AgentHarness(decision_model=model)
for text in ["Traceback (most recent call last)", "I was charged twice", "Hello?"]:
    print(harness.run_sync(support, text))

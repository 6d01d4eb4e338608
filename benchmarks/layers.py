"""What a projection and layers add to a model step, as CPU time against the same step without."""

import asyncio
import time
from dataclasses import dataclass

from noetic import AgentHarness, Message, call_model
from noetic.layers import (
    DecisionHistory,
    Facts,
    History,
    Instructions,
    Layer,
    Projection,
    Scratchpad,
)
from noetic.testing import ScriptedModel

RUNS, ROUNDS = 200, 7
HISTORY = [Message(role, "word " * 40) for _ in range(20) for role in ("user", "assistant")]


@dataclass
class Notes:
    topic: str = ""


def harness_with(layers: list[Layer], projection: Projection | None = None) -> AgentHarness:
    model = ScriptedModel(lambda request: "ok")
    return AgentHarness(model=model, layers=layers, projection=projection)


async def seconds_for_each_run(harness: AgentHarness) -> float:
    step = call_model()
    started = time.process_time()
    for _ in range(RUNS):
        await harness.run(step, "hi", harness.create_context(items=HISTORY, thread_id="t"))
    return (time.process_time() - started) / RUNS


async def main() -> None:
    five: list[Layer] = [
        Instructions("Be kind."),
        Scratchpad(Notes),
        Facts(),
        DecisionHistory(),
        History(),
    ]
    harnesses = {
        "no layers": harness_with([]),
        "a projection that trims": harness_with([], Projection(1000)),
        "five layers": harness_with(five),
    }
    best = dict.fromkeys(harnesses, float("inf"))
    for _ in range(ROUNDS):
        for name, harness in harnesses.items():
            best[name] = min(best[name], await seconds_for_each_run(harness))
    print(f"A run of one scripted model step after {len(HISTORY)} messages")
    for name, seconds in best.items():
        print(f"{name:<24} {seconds * 1e6:7.0f} us {seconds / best['no layers']:5.1f}x")


if __name__ == "__main__":
    asyncio.run(main())

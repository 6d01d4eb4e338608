"""A chat that keeps notes and facts, and goes on after a restart.

It runs on a script. For a real chat, give the harness `model="provider:model"`.
"""

import asyncio
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from noetic import AgentHarness, ToolCall, call_model
from noetic.layers import Facts, History, Instructions, Projection, Scratchpad, SQLiteStore
from noetic.models import ChatModel
from noetic.testing import ScriptedModel


@dataclass
class Trip:
    city: str = ""
    stops: list[str] = field(default_factory=list)


pad = Scratchpad(Trip)
facts = Facts()
planner = call_model(id="planner", tools=[*pad.tools, *facts.tools])


def start(store: Path, model: ChatModel) -> AgentHarness:
    return AgentHarness(
        model=model,
        agent_graph=planner,
        layers=[
            Instructions("You plan trips. Keep the scratchpad current."),
            pad,
            facts,
            History(),
        ],
        projection=Projection(16_000, overflow="summarize"),
        store=SQLiteStore(store),
    )


async def say(harness: AgentHarness, message: str) -> None:
    turn = await harness.execute(message, thread_id="summer", resource_id="user-1")
    print(f"> {message}\n{turn.text}\n")


async def main(store: Path) -> None:
    notes = [
        ToolCall.of("update_scratchpad", city="Oslo"),
        ToolCall.of("remember", fact="Eats no fish at dinner or lunch."),
    ]
    await say(start(store, ScriptedModel([notes, "Oslo, and no fish."])), "Oslo. I eat no fish.")

    # Nothing but the file is shared with the harness above.
    restarted = start(store, ScriptedModel(["Try the vegetable place by the river."]))
    history = await restarted.history("summer", resource_id="user-1")
    ctx = restarted.create_context(items=history, thread_id="summer", resource_id="user-1")
    preview = await restarted.preview(planner, "Where shall I have dinner?", ctx)
    print(preview, end="\n\n")
    for section in preview.sections[-2:]:
        print(*section.items, end="\n\n")
    await say(restarted, "Where shall I have dinner?")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder) / "chats.db"))

"""Plan some questions, research them with sub-agents in parallel, and report, all under a budget.

It runs on a script, unless `MODEL` names a "provider:model" with a known price.
"""

import json
import os
import re
from dataclasses import dataclass

import anyio

from noetic import (
    AgentHarness,
    Budget,
    Context,
    Message,
    ToolCall,
    ToolResult,
    call_model,
    events,
    for_each,
    spawn,
    tool,
)
from noetic.models import ChatRequest
from noetic.testing import ScriptedModel

# Made up for this example.
PAGES = {
    "cost": "The town hall's heat pump cost a third less to run than its boiler.",
    "noise": "No neighbour has complained of the heat pump's noise.",
}


@dataclass
class Library:
    pages: dict[str, str]


@dataclass
class Plan:
    questions: list[str]


@dataclass
class Finding:
    claim: str
    source: str


@tool
async def search(ctx: Context[Library], query: str) -> dict[str, str]:
    """Give the pages, by title, whose title is a word of the query."""
    words = re.findall(r"\w+", query.lower())
    return {title: text for title, text in ctx.context.pages.items() if title in words}


PLAN = "Split the task into a few questions."
RESEARCH = "Answer the question from the library."
WRITE = "Report the findings with their sources, and say what is still unknown."

planner = call_model(id="plan", instructions=PLAN, output=Plan)
researcher = spawn(
    call_model(id="research", instructions=RESEARCH, tools=[search], output=Finding),
    budget=Budget(calls=4),
    timeout=120,
)
# With "settle", a researcher that runs out fails alone. The team's budget is less than the run's,
# so something is left for the report.
team = spawn(for_each(researcher, concurrency=3, mode="settle"), budget=Budget(cost=0.30))
writer = call_model(id="write", instructions=WRITE)
agent = planner.map(lambda plan: plan.questions) >> team >> writer


def scripted_agent(request: ChatRequest) -> str | ToolCall:
    asked = [item.text for item in request.items if isinstance(item, Message)][-1]
    if request.instructions == PLAN:
        return json.dumps({"questions": ["Its cost?", "Its noise?", "Its lifetime?"]})
    if request.instructions == WRITE:
        return "\n".join(
            "{claim} [{source}]".format(**result["value"])
            if result["status"] == "fulfilled"
            else f"One question is open. {result['error']}"
            for result in json.loads(asked)
        )
    if isinstance(last := request.items[-1], ToolResult):
        for title, text in json.loads(last.text).items():
            return json.dumps({"claim": text, "source": title})
    return ToolCall.of("search", query=asked)  # With no page to find, it never gives up.


async def main() -> None:
    model = os.environ.get("MODEL") or ScriptedModel(scripted_agent, cost=0.01)
    async with AgentHarness(model=model, budget=Budget(cost=0.50, time=600)) as harness:
        ctx = harness.create_context(Library(PAGES))
        async with harness.stream(agent, "Was the heat pump a good buy?", ctx) as run:
            async for event in run:
                if isinstance(event, events.ToolCallStarted):
                    print(event.call.name, event.call.arguments)
            print(await run.result())
    print(f"{ctx.usage.calls} calls, ${ctx.usage.cost:.2f}")


if __name__ == "__main__":
    anyio.run(main)

"""A model searches an index. Its first answer invents a source, and is sent back."""

import tempfile
from pathlib import Path

import anyio

from noetic import AgentHarness, ToolCall
from noetic.patterns import Passage, SQLiteIndex, rag_agent
from noetic.testing import ScriptedModel

model = ScriptedModel(
    [
        ToolCall.of("search_documents", query="refund"),
        "Within five days [terms-9].",
        "Within five days [refunds].",
    ]
)


async def main(path: Path) -> None:
    index = SQLiteIndex(path)  # With model="local" it also searches by meaning.
    await index.add(
        [
            Passage("refunds", "Refunds are paid within five days.", {"page": 2}),
            Passage("shipping", "Parcels leave the warehouse every morning."),
        ]
    )
    answer = await AgentHarness(model=model).run(rag_agent(index), "When is my refund paid?")
    print(answer.text)
    print(answer.citations)


with tempfile.TemporaryDirectory() as folder:
    anyio.run(main, Path(folder) / "handbook.db")

"""A support desk whose large refunds wait for approval. Each command is a process of its own.

    python support_desk.py open TICKET "I was charged twice for order 1042"
    python support_desk.py waiting
    python support_desk.py approve TICKET
    python support_desk.py deny TICKET "Offer a voucher."

With no command it plays some tickets through in a temporary folder. It runs on a script, unless
`MODEL` names a "provider:model".
"""

import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio

from noetic import (
    AgentHarness,
    Context,
    Guidance,
    Message,
    Questions,
    RunPaused,
    ToolCall,
    ToolResult,
    call_model,
    choice,
    decide,
    route_switch,
    run_code,
    tool,
)
from noetic.journal import SQLiteJournal
from noetic.models import ChatRequest
from noetic.testing import ScriptedDecider, ScriptedModel

CENTS_BY_ORDER = {1042: 12_000, 1043: 450, 1044: 9_900}


@dataclass
class Shop:
    ledger: sqlite3.Connection


class Triage(Questions):
    topic = choice(
        Literal["billing", "bug"],
        "What is the message about?",
        descriptions={"billing": "charges and refunds", "bug": "something is broken"},
    )


@tool
async def order_total(order: int) -> int:
    """Give an order's total, in cents."""
    return CENTS_BY_ORDER[order]


@tool(needs_approval=lambda arguments: arguments["cents"] > 1000)
async def refund(ctx: Context[Shop], order: int, cents: int) -> str:
    """Pay money back to the customer."""
    with ctx.context.ledger as ledger:  # The key keeps a crash just here from paying twice.
        row = (ctx.idempotency_key, order, cents)
        ledger.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", row)
    return f"Refunded {cents} cents."


@run_code
async def file_bug(message: str) -> str:
    return "Thanks, we have filed it."


@run_code
async def hand_over(message: str) -> str:
    return "A colleague will reply."


billing = call_model(id="billing", instructions="Sort out the charge.", tools=[order_total, refund])
desk = route_switch(decide(Triage), on=Triage.topic, min_confidence=0.7).cases(
    {"billing": billing, "bug": file_bug}, uncertain=hand_over
)


def scripted_clerk(request: ChatRequest) -> str | ToolCall:
    """It reads only the request, so it can carry on in another process."""
    message = next(item.text for item in request.items if isinstance(item, Message))
    number = re.search(r"\d+", message)
    results = [item for item in request.items if isinstance(item, ToolResult)]
    if number is None:
        return "Which order is it?"
    if not results:
        return ToolCall.of("order_total", order=int(number[0]))
    if results[-1].name == "order_total" and not results[-1].is_error:
        return ToolCall.of("refund", order=int(number[0]), cents=int(results[-1].text))
    return f"Sorry about that. {results[-1].text}"


scripted_triage = ScriptedDecider(
    lambda request: {"topic": "billing" if "charge" in request.input else "bug"}
)


async def obey(words: list[str], shop: Shop) -> None:
    journal = SQLiteJournal("tickets.db")
    harness = AgentHarness(
        model=os.environ.get("MODEL") or ScriptedModel(scripted_clerk),
        decision_model=os.environ.get("MODEL") or scripted_triage,
        journal=journal,
    )
    ctx = harness.create_context(shop)

    async def answer(ticket: str, verdict: bool | Guidance) -> str:
        answers = {request.id: verdict for request in (await journal.inspect(ticket)).requests}
        return await harness.resume(desk, ticket, ctx, answers=answers)

    try:
        match words:
            case ["open", ticket, message]:
                print(await harness.run(desk, message, ctx, run_id=ticket))
            case ["approve", ticket]:
                print(await answer(ticket, True))
            case ["deny", ticket, why]:
                print(await answer(ticket, Guidance(why)))
            case ["waiting"]:
                for run in await journal.runs():
                    if run.status == "paused":
                        for request in (await journal.inspect(run.id)).requests:
                            print(run.id, request.prompt)
            case _:
                print(__doc__)
    except RunPaused as paused:
        print(f"Ticket {paused.run_id} waits for approval.")


def open_ledger(folder: str) -> sqlite3.Connection:
    ledger = sqlite3.connect(Path(folder, "ledger.db"))
    ledger.execute("CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, number, cents)")
    return ledger


def play_through(folder: str) -> None:
    for words in (
        ["open", "small", "I was charged twice for order 1043"],
        ["open", "large", "I was charged twice for order 1042"],
        ["open", "doubtful", "I regret the charge for order 1044"],
        ["waiting"],
        ["approve", "large"],
        ["deny", "doubtful", "Offer a voucher."],
    ):
        print("$", *words, flush=True)
        subprocess.run([sys.executable, Path(__file__).resolve(), *words], cwd=folder, check=True)
    with closing(open_ledger(folder)) as ledger:
        print("Paid:", ledger.execute("SELECT number, cents FROM refunds").fetchall())


if __name__ == "__main__":
    if sys.argv[1:]:
        with closing(open_ledger(".")) as ledger:
            anyio.run(obey, sys.argv[1:], Shop(ledger))
    else:
        with tempfile.TemporaryDirectory() as folder:
            play_through(folder)

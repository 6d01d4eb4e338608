"""An invoice waits for payment. Each event reaches it through a new harness, as after a restart."""

import tempfile
from pathlib import Path

import anyio

from noetic import AgentHarness, RunPaused, run_code
from noetic.journal import SQLiteJournal
from noetic.patterns import Trigger, Visit, state_machine


@run_code
def send_invoice(visit: Visit[int]) -> str:
    print("Sending an invoice for", visit.input)  # Recorded, so it is sent once.
    return "sent"


def covers_the_bill(visit: Visit[int]) -> str | None:
    return "paid" if visit.event.data >= visit.input else None


invoice = state_machine(
    {"new": {"sent": "open"}, "open": {"pay": covers_the_bill, "cancel": "void"}},
    initial="new",
    terminal=["paid", "void"],
    on_enter={"new": send_invoice},
)


async def main(path: Path) -> None:
    def restarted() -> AgentHarness:
        return AgentHarness(journal=SQLiteJournal(path))

    carry_on = restarted().run(invoice, 100, run_id="invoice-1")
    payments = iter([Trigger("pay", 40), Trigger("pay", 100)])
    while True:
        try:
            print((await carry_on).path)
            return
        except RunPaused as paused:
            request = paused.requests[0]
        print(request.prompt)
        carry_on = restarted().resume(invoice, "invoice-1", answers={request.id: next(payments)})


with tempfile.TemporaryDirectory() as folder:
    anyio.run(main, Path(folder) / "runs.db")

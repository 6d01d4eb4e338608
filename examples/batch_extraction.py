"""Read a folder of invoices into typed records. A job that is killed does only the rest next time.

    python batch_extraction.py FOLDER

With no folder it makes one up, runs a process that is killed half way, and runs it again. It runs
on a script, unless `MODEL` names a "provider:model".
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from datetime import date
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

from noetic import (
    AgentHarness,
    Fulfilled,
    Message,
    Rejected,
    call_model,
    events,
    for_each,
    run_code,
)
from noetic.journal import SQLiteJournal
from noetic.models import ChatRequest
from noetic.testing import ScriptedModel

SIGKILL = 9


class Invoice(BaseModel):
    number: int
    total: Decimal = Field(gt=0)
    due: date


@run_code
def read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


extract = call_model(id="extract", prompt="Read this invoice:\n{input}", output=Invoice)
job = for_each([read, extract], concurrency=4, mode="settle")


def scripted_reader(request: ChatRequest) -> str:
    text = next(item.text for item in request.items if isinstance(item, Message))
    found = re.search(r"Invoice (?P<number>\d+): \$(?P<total>\S+) by (?P<due>\S+)", text)
    return json.dumps(found.groupdict() if found else {})


def work(folder: Path, die_after: int | None = None) -> None:
    calls = 0

    def count_calls(event: events.Event) -> None:
        nonlocal calls
        if isinstance(event, events.ModelCallEnded):
            calls += 1
            if calls == die_after:
                os.kill(os.getpid(), SIGKILL)

    harness = AgentHarness(
        model=os.environ.get("MODEL") or ScriptedModel(scripted_reader),
        journal=SQLiteJournal(folder / "job.db"),
        listeners=[count_calls],
    )
    ctx = harness.create_context()
    paths = sorted(folder.resolve().glob("*.txt"))
    results = harness.run_sync(job, paths, ctx, run_id="invoices")  # The same id carries on.

    lines = []
    for path, result in zip(paths, results, strict=True):
        match result:
            case Fulfilled(invoice):
                lines.append(invoice.model_dump_json() + "\n")
            case Rejected(error):
                print(f"Skipped {path.name}. {error.message}")
    (folder / "invoices.jsonl").write_text("".join(lines), encoding="utf-8")
    print(f"Read {len(lines)} invoices. This process made {calls} of {ctx.usage.calls} calls.")


def play_through(folder: Path) -> None:
    for number in range(40):
        text = f"Invoice {number}: ${number + 10}.50 by 2030-01-31"
        (folder / f"{number:02}.txt").write_text(text, encoding="utf-8")
    (folder / "menu.txt").write_text("Soup of the day", encoding="utf-8")

    command = [sys.executable, __file__, str(folder)]
    killed = subprocess.run([*command, "20"], check=False)
    print(f"The first process ended with status {killed.returncode}.", flush=True)
    subprocess.run(command, check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        work(Path(sys.argv[1]), *map(int, sys.argv[2:]))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            play_through(Path(temporary))

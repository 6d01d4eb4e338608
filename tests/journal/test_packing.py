import sqlite3
from contextlib import closing

import pytest

from noetic import AgentHarness, RunPaused, ask, errors, loop, run_code, until
from noetic.journal import SQLiteJournal


def count_rows(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*) FROM entries").fetchone()[0]


async def test_a_run_at_rest_is_packed_and_still_resumes_forks_and_is_deleted(tmp_path):
    done = []

    @run_code
    async def count(n: int) -> int:
        done.append(n)
        return n + 1

    steps = [loop(count, until=until.max_steps(100)), ask("Well?")]
    journal = SQLiteJournal(tmp_path / "runs.db")
    harness = AgentHarness(journal=journal)
    with pytest.raises(RunPaused):
        await harness.run(steps, 0, run_id="r")
    assert count_rows(journal.path) < 10
    assert len((await journal.inspect("r")).steps[0].children) == 100
    answering = AgentHarness(journal=journal, on_pause=lambda request: "ok")
    for run_id in (await journal.fork("r"), "r"):
        assert await answering.resume(steps, run_id) == "ok"
        await journal.delete(run_id)
    assert (len(done), count_rows(journal.path)) == (100, 0)


async def test_a_damaged_pack_is_reported(tmp_path):
    journal = SQLiteJournal(tmp_path / "runs.db")
    steps = loop(run_code(abs), until=until.max_steps(70))
    await AgentHarness(journal=journal).run(steps, 0, run_id="r")
    with closing(sqlite3.connect(journal.path)) as database, database:
        database.execute("UPDATE entries SET text = substr(text, 2) WHERE key = '*'")
    with pytest.raises(errors.JournalError, match="damaged"):
        await AgentHarness(journal=journal).resume(steps, "r")

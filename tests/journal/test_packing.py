import random
import sqlite3
import string
from contextlib import closing

import pytest

from noetic import AgentHarness, RunPaused, ask, call_model, errors, loop, run_code, until
from noetic.journal import SQLiteJournal
from noetic.testing import ScriptedModel


def count_rows(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(
            "SELECT (SELECT count(*) FROM entries) + count(*) FROM packs"
        ).fetchone()[0]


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
    assert count_rows(journal.path) == 2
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
        database.execute("UPDATE packs SET data = substr(data, 2)")
    with pytest.raises(errors.JournalError, match="damaged"):
        await AgentHarness(journal=journal).resume(steps, "r")


async def test_fifty_turns_take_less_than_twice_their_text(path):
    chance = random.Random(0)
    texts = ["".join(chance.choices(string.ascii_lowercase, k=1000)) for _ in range(100)]
    reply = call_model(model=ScriptedModel(texts[1::2]))
    async with AgentHarness(journal=SQLiteJournal(path, survives="crash")) as harness:
        ctx = harness.create_context()
        for text in texts[::2]:
            await harness.run(reply, text, ctx)
    assert [item.text for item in ctx.items] == texts
    assert path.stat().st_size < 2 * 100 * 1000


async def test_rows_keep_their_keys_through_deletions_and_new_claims(path):
    journal, chance, expected = SQLiteJournal(path, survives="crash"), random.Random(0), {}
    for _ in range(8):
        for run_id in "ab":
            entries, claim = expected.setdefault(run_id, {}), await journal.claim(run_id)
            for number in range(20):
                keys = [chance.choice("/?") + str(chance.randrange(8)) for _ in range(number % 4)]
                writes = {key: chance.choice([None, f"{run_id} {number}"]) for key in keys}
                await claim.write(writes)
                entries |= writes
                kept = {key: text for key, text in entries.items() if text is not None}
                assert await journal.read(run_id) == kept
            await claim.release()
            assert await journal.read(run_id) == kept


async def test_a_run_that_replaces_its_entries_uses_their_rows_again(path):
    claim = await SQLiteJournal(path, survives="crash").claim("r")
    for number in range(100):
        await claim.write({f"/{number}": "1", f"/{number - 1}": None})
    with closing(sqlite3.connect(path)) as database:
        ((place,),) = database.execute("SELECT place FROM entries")
    await claim.release()
    assert place % 2**28 < 3

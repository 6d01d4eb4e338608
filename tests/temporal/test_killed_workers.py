"""Real worker processes, killed with SIGKILL."""

import subprocess
import sys
import uuid
from collections import Counter
from pathlib import Path

import anyio
import pytest

from noetic import RunPaused
from noetic.journal import Finished
from noetic.temporal import TemporalLimits, TemporalRunner, TemporalWorker
from tests.support import temporal_app as app
from tests.support.temporal import histories


class Fleet:
    def __init__(self, client, folder):
        self.queue, self.folder, self.workers = uuid.uuid4().hex, folder, {}
        limits = TemporalLimits(heartbeat_timeout=4)
        self.runner = TemporalRunner(client, task_queue=self.queue, limits=limits)

    def start(self, count):
        command = [sys.executable, "-m", app.__name__, self.queue, self.folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        for _ in range(count):
            worker = subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)
            self.workers[worker.pid] = worker
        for worker in self.workers.values():
            assert worker.stdout.readline() == b"serving\n"

    async def kill_the_one_in(self, name):
        while not (found := app.entries(self.folder, name)):
            await anyio.sleep(0.02)
        victim = self.workers[int(found[0][1])]
        victim.kill()
        return victim.pid

    def stop(self):
        for worker in self.workers.values():
            worker.kill()
            worker.communicate()


@pytest.fixture
def fleet(client, tmp_path):
    fleet = Fleet(client, tmp_path)
    try:
        fleet.start(2)
        yield fleet
    finally:
        fleet.stop()


async def test_the_other_worker_finishes_the_run_and_its_history_replays(fleet, client, tmp_path):
    numbers = list(range(1, 13))
    run = await fleet.runner.start(app.SUMS, numbers)
    killed = await fleet.kill_the_one_in("gather")

    assert await run == [13, 110 * sum(numbers), *(110 * n for n in numbers)]
    (_, first, key), (_, second, same_key) = app.entries(tmp_path, "gather")
    assert (int(first), key) == (killed, same_key)
    assert second != first
    counts = Counter(name for name, _, _ in app.entries(tmp_path) if name != "gather")
    assert (len(counts), set(counts.values())) == (25, {1})

    checker = TemporalWorker(client, [app.SUMS], task_queue="unused", context=tmp_path)
    (history,) = await histories(client, run.run_id)
    await checker.replay(history)


@pytest.mark.parametrize(
    ("step", "answer", "output", "charges"),
    [(app.charge, "retry", 5, 2), (app.checkout, Finished(70), 71, 1)],
    ids=["as an activity", "inside an activity"],
)
async def test_an_at_most_once_step_asks_before_it_runs_again(
    fleet, tmp_path, step, answer, output, charges
):
    run = await fleet.runner.start(step, 5)
    await fleet.kill_the_one_in("charge")
    with pytest.raises(RunPaused) as paused:
        await run
    (request,) = paused.value.requests
    ((_, _, key),) = app.entries(tmp_path, "charge")
    assert (request.kind, request.details) == ("interrupted", {"idempotency_key": key})

    assert await fleet.runner.resume(step, run.run_id, answers={request.id: answer}) == output
    assert len(app.entries(tmp_path, "charge")) == charges

"""The CPU time that the plugin adds to a run of mypy, for long, deep and wide pipelines.

Each program is checked with a warm cache, so only its own module is read. The floor is the same
module with a pipeline of one step. The target is under a second more for each.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 3
HEAD = """
from typing import assert_type
from noetic import *

@run_code
def count(text: str) -> int:
    return len(text)

@run_code
def show(number: int) -> str:
    return str(number)
"""
BUILDERS = [
    "spawn([{}])",
    "in_parallel([[{}], count >> show], mode='race')",
    "loop([{}], until=until.max_steps(2))",
    "conditional(when(lambda text: text.isupper(), [{}]))",
]


def nested(depth, link):
    steps = link
    for level in range(depth):
        steps = f"{link}, " + BUILDERS[level % len(BUILDERS)].format(steps)
    return f"[{steps}]"


LAMBDAS = "run_code(lambda text: len(text)), run_code(lambda n: str(n + 1))"
PIPELINES = {
    "one step (the floor)": "count >> show",
    "a list of 200 steps": f"[{'count, show, ' * 100}]",
    "a list of 200 lambdas": f"[{f'{LAMBDAS}, ' * 100}]",
    "200 steps joined by >>": " >> ".join(["count", "show"] * 100),
    "200 parallel paths": f"in_parallel([{'[count, show], ' * 200}], mode='race')",
    "builders nested 8 deep": nested(8, "count, show"),
    "builders nested 8 deep, with lambdas": nested(8, LAMBDAS),
    "builders nested 16 deep, with lambdas": nested(16, LAMBDAS),
}


def cpu_seconds(folder, steps, round):
    program = f"{HEAD}\nassert_type(AgentHarness().run_sync({steps}, 'hi'), str)  # {round}\n"
    (folder / "program.py").write_text(program)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "mypy", "program.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "mypy.ini").write_text("[mypy]\nstrict = True\nplugins = noetic.mypy\n")
    cpu_seconds(folder, "count >> show", "to warm the cache")
    rounds = [
        [cpu_seconds(folder, steps, r) for steps in PIPELINES.values()] for r in range(ROUNDS)
    ]

best = [min(times) for times in zip(*rounds, strict=True)]
print("| pipeline | mypy's CPU time | added | ratio to the floor |\n|---|---|---|---|")
for title, seconds in zip(PIPELINES, best, strict=True):
    print(f"| {title} | {seconds:.2f} s | {seconds - best[0]:+.2f} s | {seconds / best[0]:.2f} |")

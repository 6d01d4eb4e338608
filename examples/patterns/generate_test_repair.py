"""A model writes a regular expression, and repairs it until it passes the tests."""

import re

from noetic import AgentHarness, run_code
from noetic.patterns import Check, Draft, generate_test_repair
from noetic.testing import ScriptedModel

CASES = {"12:30": True, "23:59": True, "25:00": False}


@run_code
def run_cases(draft: Draft[str]) -> Check:
    try:
        pattern = re.compile(draft.candidate)
    except re.error as error:
        return Check(False, f"It does not compile: {error}.")
    wrong = [text for text, valid in CASES.items() if bool(pattern.fullmatch(text)) != valid]
    return Check(not wrong, f"It is wrong about {wrong}.")


writer = generate_test_repair(run_cases, instructions="Reply with a regular expression alone.")

model = ScriptedModel([r"\d\d:\d\d", "```\n([01][0-9]|2[0-3]):[0-5][0-9]\n```"])
accepted = AgentHarness(model=model).run_sync(writer, "Match a 24-hour time.")
print(accepted.candidate, "passed on attempt", accepted.attempts)

"""A router that learns its choices from a labelled file.

    python examples/learned_router.py [FILE [MESSAGE ...]]

FILE is CSV or JSON Lines, with a `text` and a `label` in each row. The default one is
model-labelled.
"""

# needs: local

import argparse
import csv
import json
from collections import defaultdict
from pathlib import Path

from noetic import AgentHarness, Step, choice, decide, for_each, route_switch, run_code

MESSAGES = [
    "You took the money from my card two times",
    "The editor crashes whenever I paste a picture",
    "I cannot log in, and the reset link has expired",
    "Where is the package that I ordered last week?",
    "Will it rain in the mountains tomorrow?",
]


def read_examples(path: Path) -> dict[str, list[str]]:
    examples = defaultdict(list)
    with path.open(encoding="utf-8-sig", newline="") as file:
        is_csv = path.suffix.lower() == ".csv"
        rows = csv.DictReader(file) if is_csv else map(json.loads, filter(str.strip, file))
        for number, row in enumerate(rows, start=1):
            if not isinstance(row, dict) or not row.get("text") or row.get("label") in (None, ""):
                raise ValueError(f"row {number} needs a text and a label")
            examples[str(row["label"]).strip()].append(str(row["text"]))
    if not 2 <= len(examples) <= 255:
        raise ValueError(f"it has {len(examples)} labels, and needs 2 to 255")
    return examples


def send_to(queue: str) -> Step[object, str, str]:
    def send(message: str) -> str:
        return f"{queue:>24}  {message}"

    return run_code(send)


def build_router(examples: dict[str, list[str]]) -> Step[object, str, str]:
    topic = choice(list(examples), "What is the message about?", examples=examples)
    return route_switch(
        decide({"topic": topic}, model="local"), on=topic, min_confidence=0.7
    ).cases({label: send_to(label) for label in examples}, uncertain=send_to("(a person)"))


def main() -> None:
    parser = argparse.ArgumentParser(description="Route messages as a labelled file does.")
    parser.add_argument("file", nargs="?", type=Path, default=Path(__file__).with_suffix(".csv"))
    parser.add_argument("messages", nargs="*", default=MESSAGES)
    arguments = parser.parse_args()
    try:
        examples = read_examples(arguments.file)
    except (OSError, ValueError, csv.Error) as error:
        parser.error(f"cannot learn from {arguments.file}: {error}")
    for line in AgentHarness().run_sync(for_each(build_router(examples)), arguments.messages):
        print(line)


if __name__ == "__main__":
    main()

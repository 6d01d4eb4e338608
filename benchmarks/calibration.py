"""What a floor for 5% error routes on banking77, with the local model.

The question learns from the training file. Each seeded draw halves the test file: one half
calibrates, and the other is scored. The draws overlap, so they are not independent, and a
scored half is small enough to stray a few points from the true error.
"""

import random
import statistics

import anyio
from labelled_data import by_label, data_folder, pairs

from noetic import choice, decide
from noetic.decisions import calibrate, evaluate

DRAWS = 10
MAX_ERROR = 0.05
LEAST_ROUTED = 0.55


async def main():
    folder = data_folder(__doc__) / "banking77"
    taught, labelled = by_label(pairs(folder / "train.jsonl")), pairs(folder / "test.jsonl")
    questions = {"intent": choice(list(taught), examples=taught)}
    half = len(labelled) // 2
    shares, errors = [], []
    print("| draw | floor | routed | error among routed |\n| --- | ---: | ---: | ---: |")
    for seed in range(DRAWS):
        drawn = random.Random(seed).sample(labelled, len(labelled))
        calibration = await calibrate(
            decide(questions, model="local"), drawn[:half], max_error=MAX_ERROR
        )
        step = decide(questions, model="local", calibration=calibration)
        routing = (await evaluate(step, drawn[half:]))["intent"].routing
        shares.append(routing.coverage.value)
        errors.append(routing.error.value if routing.error else 0.0)
        print(f"| {seed} | {routing.min_confidence:.3f} | {shares[-1]:.1%} | {errors[-1]:.1%} |")
    pooled = statistics.fmean(errors, shares) if any(shares) else 0.0
    print(f"| all | | {statistics.fmean(shares):.1%} | {pooled:.1%} |")
    met = sum(s >= LEAST_ROUTED and e < MAX_ERROR for s, e in zip(shares, errors, strict=True))
    print(
        f"\n{met} of {DRAWS} draws route {LEAST_ROUTED:.0%} or more at under {MAX_ERROR:.0%} error."
    )


if __name__ == "__main__":
    anyio.run(main)

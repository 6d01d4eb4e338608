"""The labelled data that the decision benchmarks read.

The folder has `banking77`, `sms_spam` and `review_sentiment`, each with a `train.jsonl` and a
`test.jsonl` of `{"text": ..., "label": ...}`. `banking77/groups.json` gives each team a
`description` and its `labels`.
"""

import argparse
import json
import os
from pathlib import Path


def data_folder(description):
    default = os.environ.get("NOETIC_TEST_DATA", Path(__file__).parents[2] / "shared/data")
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", type=Path, default=default, help="the labelled data")
    folder = parser.parse_args().folder
    if not folder.is_dir():
        parser.error(f"{folder} is not a folder. {__doc__}")
    return folder


def pairs(path):
    rows = map(json.loads, path.read_bytes().splitlines())
    return [(row["text"], row["label"]) for row in rows]


def by_label(labelled):
    texts = {}
    for text, label in labelled:
        texts.setdefault(label, []).append(text)
    return texts

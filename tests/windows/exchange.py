"""Trains models on one system, and checks on another that they give the same answers."""

import argparse
import json
import sys
from pathlib import Path

import pytest

import s2s
from tests.helpers import TINY_MEMBERS, accented_lines, pronounced_rows, run, write_rows

TASKS = {
    "words": (pronounced_rows, TINY_MEMBERS),
    "lines": (accented_lines, "--labeller-num-embed 16 --labeller-num-hidden 16 --workers 1"),
}


def answers(folder, name):
    rows, _ = TASKS[name]
    results = s2s.Translator(folder / name).translate([source for source, _ in rows(50, 1)])
    return [[result.text, result.logprob] for result in results]


def train(folder):
    folder.mkdir()
    for name, (rows, flags) in TASKS.items():
        path = write_rows(folder / f"{name}.tsv", rows(100, 0))
        run("train", path, "-o", folder / name, flags, "--learning-rate-decay-length 60").ok()
        (folder / f"{name}.json").write_text(json.dumps(answers(folder, name)), "ascii")


def check(folder):
    for name in TASKS:
        expected = json.loads((folder / f"{name}.json").read_bytes())
        assert answers(folder, name) == [[text, pytest.approx(logprob, abs=1e-3)] for text, logprob in expected]
    print(f"The models in {folder.name} give the same answers on {sys.platform}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", type=Path)
    parser.add_argument("--train", type=Path)
    options = parser.parse_args()
    if options.check:
        check(options.check)
    if options.train:
        train(options.train)

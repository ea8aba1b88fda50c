"""The sections on s2s's memory. It varies little between runs, so each case runs once."""

import itertools
import random
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .bench import Bench
from .data import read_lines, write_lines
from .ours import network_flags
from .processes import BenchmarkError, Command
from .report import Target, heading, row, verdict
from .workloads import SMALL

UPDATES, LINES = 2000, 200_000
LITTLE = (
    "--encoder rnn --num-words 1000 --num-layers 1 --rnn-num-hidden 64 --num-embed 32 --batch-size 200 "
    "--initial-learning-rate 0.005"
)
FLAT, PREDICTED = Target(high=1.02), Target(0.75, 1.25)
INPUTS, HIDDEN, STEPS, BATCH = 256, 2560, 30, 100  # of the wide rnn_tanh layer
LAYER_MB, LAYER = 140, Target(high=1.5)  # by hand: weights, gradients and momentum of 29 MB each, and activations


def quarter_peaks(samples: Sequence[int]) -> list[int]:
    return [max(samples[len(samples) * k // 4 : len(samples) * (k + 1) // 4]) for k in range(4)]


def _report_growth(label: str, samples: Sequence[int]) -> None:
    """The first quarter is warm-up."""
    peaks = quarter_peaks(samples)
    row(label, ", ".join(f"{peak / 1e6:.0f}" for peak in peaks) + " MB")
    verdict("the last quarter / the second", peaks[3] / peaks[1], FLAT)


def _varied(lines: Sequence[str]) -> Iterator[str]:
    """Each pass rotates the words further, so that a cache of whole lines would keep growing."""
    for turn in itertools.count():
        for words in map(str.split, lines):
            yield " ".join(words[turn:] + words[:turn])


def flatness(bench: Bench) -> None:
    ours = bench.ours
    heading("Resident memory of a little model: the most in each quarter of a long run")
    with tempfile.TemporaryDirectory(dir=ours.folder) as folder:
        model = Path(folder, "model")
        length: Command = ["--max-updates", UPDATES, "--checkpoint-interval", UPDATES // 8]
        run = ours.command("train", [*ours.corpus_flags("few"), *LITTLE.split(), *length, "-o", model])
        _report_growth(f"{UPDATES:,} updates", [line.resident for line in run.lines if "Batch [" in line.text])
        lines = itertools.islice(_varied(read_lines(bench.data.path("train"))), LINES)
        source = write_lines(Path(folder, "source"), lines)
        run = ours.command("translate", ["-m", model, "--beam-size", 2, "--quiet"], stdin=source)
        _report_growth(f"{LINES:,} translated lines", [line.resident for line in run.lines])


def _check_prediction(bench: Bench, label: str, flags: Command, updates: int, bare: int) -> None:
    with tempfile.TemporaryDirectory(dir=bench.ours.folder) as folder:
        flags = [*flags, "--max-updates", updates, "-o", folder]
        found = re.search(r"Memory in MB: (.*total ([\d.]+))", bench.ours.command("train", [*flags, "--dry-run"]).text)
        if not found:
            raise BenchmarkError(f"--dry-run printed no memory; see s2s-train.log in {bench.runner.logs}")
        measured = (bench.ours.command("train", flags).peak - bare) / 1e6
    row(f"{label}, predicted", found[1])
    row(f"{label}, measured", f"{measured:.1f}")
    verdict("measured / predicted", measured / float(found[2]), PREDICTED)


def _wide_flags(folder: Path) -> Command:
    """A copying task, whose every batch has the layer's steps and rows."""
    draw = random.Random(1)
    lines = [" ".join(draw.choices("abcdefghijklmnopqrst", k=STEPS - 1)) for _ in range(2 * BATCH)]
    text, one = write_lines(folder / "letters", lines), write_lines(folder / "letters.one", lines[:1])
    network = f"--encoder rnn --rnn-cell-type rnn_tanh --num-layers 1 --num-embed {INPUTS} --rnn-num-hidden {HIDDEN}"
    recipe = f"--batch-type sentence --batch-size {BATCH} --optimizer sgd --momentum 0.9 --decode-and-evaluate 0"
    return ["-s", text, "-t", text, "-vs", one, "-vt", one, *network.split(), *recipe.split()]


def prediction(bench: Bench) -> None:
    bare = bench.runner.run("bare", [sys.executable, "-c", "import torch"]).peak
    heading(f"--dry-run against the peak, in MB, less the {bare / 1e6:.0f} of the bare interpreter with torch")
    small = [*bench.ours.corpus_flags(), *network_flags(SMALL)]
    _check_prediction(bench, SMALL.name, small, 2 * SMALL.updates, bare)
    _check_prediction(bench, "a whole rnn_tanh model", _wide_flags(bench.ours.folder), 2, bare)
    command: Command = [sys.executable, "-P", Path(__file__).with_name("lone_layer.py"), INPUTS, HIDDEN, STEPS, BATCH]
    measured = (bench.runner.run("lone-layer", command).peak - bare) / 1e6
    row("one rnn_tanh layer alone, measured", f"{measured:.1f}")
    verdict(f"measured / the {LAYER_MB} counted by hand", measured / LAYER_MB, LAYER)

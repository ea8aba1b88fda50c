"""Two measurements on generated data: a projected LSTM's speed, and a captioner's memory. For Linux.

    python benchmarks/architectures.py [--sections projection captioner]

Run it on an otherwise idle machine. The captioner's arrays take 2 GB in the temporary folder.
"""

import argparse
import functools
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from comparison.data import read_lines
from comparison.processes import BenchmarkError, Command, Runner
from comparison.report import Target, alternate, figure, heading, row, verdict

TRAIN = [sys.executable, "-m", "s2s.train", "--use-cpu", "--precision", "fp32", "--decode-and-evaluate", "0"]
WORDS = 8000
PROJECTION_GAIN, NEAR, UNDER_2_GB, SAME = Target(low=2), Target(0.75, 1.25), Target(high=2), Target(0.95, 1.05)


def sentences(count: int, length: int, seed: int) -> list[str]:
    words = np.random.default_rng(seed).integers(WORDS, size=(count, length))
    return [" ".join(f"w{word}" for word in sentence) for sentence in words]


def write_pairs(folder: Path, sources: list[str], targets: list[str]) -> Command:
    """Returns the flags that name them. The first few are also the validation set."""
    rows = [f"{source}\t{target}\n" for source, target in zip(sources, targets, strict=True)]
    (folder / "train.tsv").write_text("".join(rows), encoding="utf-8")
    (folder / "dev.tsv").write_text("".join(rows[:4]), encoding="utf-8")
    return ["--pairs", folder / "train.tsv", "--validation-pairs", folder / "dev.tsv"]


def projection(folder: Path, runner: Runner, rounds: int) -> None:
    data = write_pairs(folder, sentences(5000, 15, 1), sentences(5000, 15, 2))
    model = "--num-layers 2:2 --rnn-residual-connections --rnn-num-hidden 1024 --num-embed 256 --batch-size 2000"
    run = "--encoder rnn --max-updates 4 --checkpoint-interval 2 --overwrite-output"

    def speed(flags: str, _: int) -> float:
        """Between the first checkpoint and the second."""
        runner.run("projection", [*TRAIN, *data, *f"{model} {run} {flags}".split(), "-o", folder / "model"])
        return float(read_lines(folder / "model/metrics")[-1].partition("target-tokens-per-sec=")[2].split()[0])

    heading(f"Training with {model}")
    contenders = {"unprojected": "", "projected to 256": "--rnn-projection-size 256"}
    runs = alternate({name: functools.partial(speed, flags) for name, flags in contenders.items()}, rounds)
    plain, projected = (figure(name, runs[name], "tokens/s") for name in runs)
    verdict("projected / unprojected", projected / plain, PROJECTION_GAIN)


def captioner(folder: Path, runner: Runner, _: int) -> None:
    flags = "--encoder image-pretrain-cnn --num-layers 1 --rnn-num-hidden 512 --batch-type sentence --batch-size 512"
    heading(f"Peak memory with {flags}, on arrays of (2048, 7, 7) and captions of 16 words")
    rng, peaks = np.random.default_rng(0), []
    for count in (512, 5120):
        for number in range(count):
            np.save(folder / f"{number}.npy", rng.random((2048, 7, 7), np.float32))
        # Ten captions an image at first, so that both runs have the same batches and vocabulary.
        data = write_pairs(folder, [f"{number * count // 5120}.npy" for number in range(5120)], sentences(5120, 16, 1))
        command = [*TRAIN, *data, *flags.split(), "--source-root", folder, "-o", folder / f"model{count}"]
        peaks.append(runner.run("captioner", [*command, "--max-updates", 4]).peak)
        row(f"{count} images", f"{peaks[-1] / 1e6:,.0f} MB")
    counted = 1e6 * float(re.findall(r"total ([\d.]+)", runner.run("dry-run", [*command, "--dry-run"]).text)[0])
    bare = runner.run("torch", [sys.executable, "-c", "import torch"]).peak
    row("counted by --dry-run", f"{counted / 1e6:,.0f} MB")
    row("Python with torch, which it does not count", f"{bare / 1e6:,.0f} MB")
    verdict("peak, less that / counted", (peaks[1] - bare) / counted, NEAR)
    verdict("peak / counted", peaks[1] / counted, NEAR)
    verdict("peak in GB", peaks[1] / 1e9, UNDER_2_GB)
    verdict("ten times the images / once", peaks[1] / peaks[0], SAME)


def main() -> None:
    sections = {"projection": projection, "captioner": captioner}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sections", nargs="+", choices=list(sections), default=list(sections))
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    options = parser.parse_args()
    try:
        for name in options.sections:
            with tempfile.TemporaryDirectory() as folder:
                sections[name](Path(folder), Runner(options.threads, Path(folder)), options.rounds)
    except (BenchmarkError, OSError) as error:
        sys.exit(f"architectures.py: error: {error}")


if __name__ == "__main__":
    main()

"""An exported model beside `s2s translate`, on one thread. For Linux.

    python benchmarks/export.py --model MODEL_FOLDER --input SOURCE_FILE [--references FILE --metrics bleu]

The runtime runs in a new environment, with only the libraries that it names.
Both contenders are filters, and are timed from outside. Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import functools
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from comparison.data import read_lines
from comparison.processes import BenchmarkError, Command, Runner
from comparison.report import Target, alternate, figure, heading, row, verdict
from comparison.toolkit import install

SINGLE_LINES = 200
A_THIRD, TWICE = Target(high=1 / 3), Target(high=2)
SAME_LINES, INT8_SIZE = Target(low=0.998), Target(high=0.35)


class Measured(NamedTuple):
    launch: float  # seconds until the first output
    latency: float  # the median seconds for one line, sent alone
    speed: float  # lines a second, for the whole input at once
    peak: int  # bytes
    outputs: list[str]


class Filter:
    def __init__(self, command: Command) -> None:
        pipes = subprocess.PIPE
        self.process = subprocess.Popen(list(map(str, command)), stdin=pipes, stdout=pipes, stderr=subprocess.DEVNULL)

    def _send(self, lines: Iterable[str]) -> None:
        assert self.process.stdin
        self.process.stdin.write("".join(f"{line}\n" for line in lines).encode())
        self.process.stdin.flush()

    def answer(self, lines: Sequence[str]) -> tuple[list[str], float]:
        """The outputs, and the seconds that they took."""
        assert self.process.stdout
        started = time.perf_counter()
        if len(lines) == 1:
            self._send(lines)
        else:  # a pipe holds only so much
            threading.Thread(target=self._send, args=[lines]).start()
        outputs = [self.process.stdout.readline() for _ in lines]
        if not outputs[-1]:
            raise BenchmarkError(f"{self.process.args!r} ended early; run it by hand to see why")
        return [output.decode().removesuffix("\n") for output in outputs], time.perf_counter() - started

    def peak(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text(encoding="utf-8")
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def close(self) -> None:
        self.process.communicate()


def measure(command: Command, lines: Sequence[str], _: int) -> Measured:
    started = time.perf_counter()
    with contextlib.closing(Filter(command)) as contender:
        contender.answer(lines[:1])
        launch = time.perf_counter() - started
        latency = statistics.median(contender.answer([line])[1] for line in lines[:SINGLE_LINES])
        outputs, seconds = contender.answer(lines)
        return Measured(launch, latency, len(lines) / seconds, contender.peak(), outputs)


def report_speed(runs: dict[str, list[Measured]]) -> None:
    for field, title, unit, scale, target in (
        ("launch", "Launch to first output", "s", 1, A_THIRD),
        ("peak", "Peak memory", "MB", 1e-6, A_THIRD),
        ("latency", "One line", "ms", 1e3, TWICE),
        ("speed", "Throughput", "lines/s", 1, None),
    ):
        heading(title)
        medians = {name: figure(name, (getattr(run, field) * scale for run in runs[name]), unit, 2) for name in runs}
        verdict("ONNX / s2s", medians["ONNX"] / medians["s2s"], target)


def report_quality(outputs: dict[str, list[str]], options: argparse.Namespace, runner: Runner) -> None:
    heading("Outputs")
    same = statistics.mean(ours == theirs for ours, theirs in zip(outputs["s2s"], outputs["ONNX"], strict=True))
    verdict(f"share of {len(outputs['s2s'])} lines that ONNX has alike", same, SAME_LINES)
    for name in outputs if options.references else ():
        path = runner.logs / "output.txt"
        path.write_text("".join(f"{line}\n" for line in outputs[name]), encoding="utf-8")
        flags: Command = ["--sacrebleu", "--tokenize", "none", "--metrics", options.metrics, "-r", options.references]
        printed = runner.run("evaluate", [sys.executable, "-m", "s2s.evaluate", "--quiet", *flags, "-i", path]).text
        row(name, f"{options.metrics} {printed.partition(' = ')[2].split()[0]}")


def compare(options: argparse.Namespace, folder: Path) -> None:
    runner, environment = Runner(1, folder), options.environment or folder / "environment"
    install("the runtime's libraries", environment, [["onnxruntime", "numpy", "sentencepiece", "sentencex"]], runner)
    model: Command = ["-m", options.model, "--beam-size", options.beam_size]
    commands: dict[str, Command] = {"s2s": [sys.executable, "-m", "s2s.translate", *model, "--threads", 1, "--use-cpu"]}

    heading("Export")
    runtime, sizes = folder / "runtime.py", list[int]()
    for name, flags in (("ONNX", []), ("ONNX, int8", ["--int8"])):
        path = folder / f"{len(sizes)}.onnx"
        run = runner.run(
            "export", [sys.executable, "-m", "s2s.export", *model, *flags, "-o", path, "--runtime", runtime]
        )
        sizes.append(path.stat().st_size)
        row(name, f"{sizes[-1] / 1e6:.2f} MB, in {run.seconds:.1f} s")
        commands[name] = [environment / "bin/python", runtime, path]
    verdict("int8 / fp32", sizes[1] / sizes[0], INT8_SIZE)

    lines = read_lines(options.input)
    runs = alternate({name: functools.partial(measure, commands[name], lines) for name in commands}, options.rounds)
    report_speed(runs)
    report_quality({name: runs[name][0].outputs for name in runs}, options, runner)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, required=True, help="a model folder")
    parser.add_argument("--input", type=Path, required=True, help="lines to translate")
    parser.add_argument("--references", type=Path, help="their answers, to score what int8 loses")
    parser.add_argument("--metrics", default="ser", help="one of s2s.evaluate's (default: ser)")
    parser.add_argument("--beam-size", type=int, default=5, help="default: 5")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--environment", type=Path, help="a folder in which to keep the runtime's environment")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            compare(options, Path(folder))
    except (BenchmarkError, OSError) as error:
        sys.exit(f"export.py: error: {error}")


if __name__ == "__main__":
    main()

"""The speed of small models, on one language of CoNLL-SIGMORPHON 2018 task 1 with 1,000 rows. For Linux.

    python benchmarks/inflection.py --data FOLDER --work WORK_FOLDER --earlier CHECKOUT --sketch FILE

`--earlier` is a checkout of another commit of s2s, which runs in this environment. `--sketch` is a transducer in plain
PyTorch, which takes TRAIN DEV TEST steps=N and prints its "cpu-s". Yoyodyne is installed from the package index into
the work folder. Commands are timed whole, from their start. Run it on an otherwise idle machine.
"""

import argparse
import functools
import itertools
import re
import shutil
import statistics
import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from comparison import yoyodyne
from comparison.data import read_lines
from comparison.processes import BenchmarkError, Command, Run, Runner
from comparison.report import Target, alternate, figure, heading, verdict

HERE = Path(__file__).resolve().parents[1]
SPAN = 300  # updates, of warm-up and again of measurement
SKETCH_BATCH, SKETCH_EPOCHS = 20, 15
WORDS = 10_000


def column(path: Path, index: int) -> list[str]:
    return [line.split("\t")[index] for line in read_lines(path)]


@dataclass
class Bench:
    files: tuple[Path, Path, Path]  # for training, validation and testing
    work: Path
    runner: Runner
    rounds: int
    earlier: Path
    sketch: Path

    def s2s(self, checkout: Path, command: str, *arguments: str | int | Path, threads: int = 0) -> Run:
        runner = replace(self.runner, threads=threads or self.runner.threads)
        words: Command = [sys.executable, "-P", "-m", f"s2s.{command}", *arguments]
        return runner.run(f"s2s-{command}", words, {"PYTHONPATH": str(checkout)})

    def train(self, checkout: Path, name: str, flags: str, threads: int = 0) -> Run:
        shutil.rmtree(self.work / name, ignore_errors=True)
        files = "--pairs", self.files[0], "--validation-pairs", self.files[1], "-o", self.work / name
        return self.s2s(checkout, "train", *files, *flags.split(), threads=threads)

    def tokens_a_second(self, checkout: Path, flags: str) -> float:
        """On one thread, without start-up and validation."""
        limits = f"--max-updates {2 * SPAN} --min-updates 1 --checkpoint-interval {SPAN} --decode-and-evaluate 10"
        self.train(checkout, "short", f"{flags} {limits}", threads=1)
        return float(re.findall(r"target-tokens-per-sec=(\S+)", read_lines(self.work / "short/metrics")[-1])[0])

    def accuracy(self, outputs: list[str]) -> str:
        right = [output == form for output, form in zip(outputs, column(self.files[2], 1), strict=True)]
        return f"test accuracy {100 * statistics.mean(right):.1f}"

    def translate(self, checkout: Path, name: str, words: Path) -> tuple[Run, list[str]]:
        run = self.s2s(checkout, "translate", "-m", self.work / name, "-i", words, "-o", self.work / "outputs.txt")
        return run, read_lines(self.work / "outputs.txt")

    def _timed_training(self, checkout: Path, name: str, flags: str) -> tuple[float, str]:
        return self.train(checkout, name, flags).seconds, self.accuracy(
            self.translate(checkout, name, self.files[2])[1]
        )

    @functools.cached_property
    def ensemble(self) -> tuple[float, str]:
        return self._timed_training(HERE, "ensemble", "")

    @functools.cached_property
    def earlier_model(self) -> tuple[float, str]:
        return self._timed_training(self.earlier, "earlier", "--preset inflection")


def preset(bench: Bench) -> None:
    heading("Training with --preset inflection, on one thread")
    contenders = {
        "s2s": lambda _: bench.tokens_a_second(HERE, "--preset inflection"),
        "earlier": lambda _: bench.tokens_a_second(bench.earlier, "--preset inflection"),
    }
    ours, theirs = (figure(name, own, "tokens/s") for name, own in alternate(contenders, bench.rounds).items())
    verdict("s2s / earlier", ours / theirs, Target(low=2))


def transducer(bench: Bench) -> None:
    """The sketch batches sources of one length, so some of its batches are short."""
    forms, lengths = column(bench.files[0], 1), Counter(map(len, column(bench.files[0], 0)))
    steps = SKETCH_EPOCHS * sum(-(-count // SKETCH_BATCH) for count in lengths.values())
    flags = (
        "--preset inflection --family transducer --hallucinate 0 --transducer-num-layers 1 --transducer-num-embed 64 "
        f"--transducer-num-hidden 128 --transducer-num-joint 128 --batch-type sentence --batch-size {SKETCH_BATCH} "
        "--learning-rate-decay-length 1000"
    )

    def sketch(_: int) -> float:
        run = replace(bench.runner, threads=1).run(
            "sketch", [sys.executable, bench.sketch, *bench.files, f"steps={steps}"]
        )
        return SKETCH_EPOCHS * len(forms) / float(re.findall(r"(\d+) cpu-s", run.text)[0])

    heading("Training a transducer at the sketch's sizes, on one thread")
    tokens_a_row = statistics.mean(len(form) + 1 for form in forms)
    contenders = {"s2s": lambda _: bench.tokens_a_second(HERE, flags) / tokens_a_row, "sketch": sketch}
    ours, theirs = (figure(name, own, "rows/s") for name, own in alternate(contenders, bench.rounds).items())
    verdict("s2s / sketch", ours / theirs, Target(low=3))


def command(bench: Bench) -> None:
    heading("The whole command")
    models = {"s2s train FILE": bench.ensemble, "earlier, --preset inflection": bench.earlier_model}
    ours, theirs = (figure(name, [seconds], "s", remark=accuracy) for name, (seconds, accuracy) in models.items())
    verdict("speed, s2s / earlier", theirs / ours, Target(low=1))


def translation(bench: Bench) -> None:
    """The lemmas of the validation and test rows, with the tags of other rows too, so that few lines repeat."""
    lemmas, tags = ([cell for path in bench.files[1:] for cell in column(path, index)] for index in (0, 2))
    rows = (
        f"{lemma}\t{own}\n" for shift in itertools.count() for lemma, own in zip(lemmas, tags[shift:], strict=False)
    )
    (words := bench.work / "words.txt").write_text("".join(itertools.islice(rows, WORDS)), encoding="utf-8")
    _ = bench.ensemble, bench.earlier_model
    heading(f"Translating {WORDS:,} words")
    contenders = {
        "the ensemble": lambda _: bench.translate(HERE, "ensemble", words)[0].seconds,
        "earlier, its one model": lambda _: bench.translate(bench.earlier, "earlier", words)[0].seconds,
        "s2s, that model": lambda _: bench.translate(HERE, "earlier", words)[0].seconds,
    }
    ours, theirs, same = (figure(name, own, "s", 1) for name, own in alternate(contenders, bench.rounds).items())
    verdict("speed, the ensemble / earlier", theirs / ours, Target(low=0.5))
    verdict("speed with one model, s2s / earlier", theirs / same, Target(low=1))


def peer(bench: Bench) -> None:
    shutil.rmtree(folder := bench.work / "yoyodyne", ignore_errors=True)
    folder.mkdir()
    seconds, outputs = yoyodyne.train_and_predict(bench.files, bench.work, folder, bench.runner)
    heading("The whole command, beside Yoyodyne until it stops improving")
    ours = figure("s2s train FILE", [bench.ensemble[0]], "s", remark=bench.ensemble[1])
    verdict(
        "speed, s2s / Yoyodyne",
        figure("Yoyodyne", [seconds], "s", remark=bench.accuracy(outputs)) / ours,
        Target(low=5),
    )


SECTIONS = {section.__name__: section for section in (preset, transducer, command, translation, peer)}
NEEDS = {"preset": "earlier", "transducer": "sketch", "command": "earlier", "translation": "earlier", "peer": "data"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder with files such as spanish-train-medium")
    parser.add_argument("--work", type=Path, required=True, help="a folder to keep between runs")
    parser.add_argument("--earlier", type=Path, help="without it, the sections that need it are left out")
    parser.add_argument("--sketch", type=Path, help="the same")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="default: all")
    parser.add_argument("--language", default="spanish", help="default: spanish")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    options = parser.parse_args()
    train, dev, test = (
        options.data.resolve() / f"{options.language}-{part}" for part in ("train-medium", "dev", "test")
    )
    runner = Runner(options.threads, options.work.resolve() / "logs")
    bench = Bench((train, dev, test), runner.logs.parent, runner, options.rounds, options.earlier, options.sketch)
    try:
        runner.logs.mkdir(parents=True, exist_ok=True)
        for name in options.sections:
            if getattr(options, NEEDS[name]):
                SECTIONS[name](bench)
    except (BenchmarkError, OSError) as error:
        sys.exit(f"inflection.py: error: {error}")


if __name__ == "__main__":
    main()

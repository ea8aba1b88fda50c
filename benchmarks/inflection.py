"""s2s beside Yoyodyne's pointer-generator, on one language of CoNLL-SIGMORPHON 2018 task 1. For Linux.

    python benchmarks/inflection.py --data FOLDER --work WORK_FOLDER

Yoyodyne is installed from the package index into an environment of its own, in the work folder. Both toolkits
train in fp32 at like sizes, on the same rows, in batches of as many rows and for as many epochs. s2s makes up
no rows here. Their other settings are Yoyodyne's defaults and s2s's `inflection` preset. Each keeps its best
checkpoint on the development set, and is scored on the test set by greedy search.

Speed leaves out start-up and validation. It is the median over the spans between checkpoints, after the first.
Run it on an otherwise idle machine.
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from comparison.data import read_lines
from comparison.processes import BenchmarkError, Command, Runner
from comparison.report import Target, figure, heading, verdict
from comparison.toolkit import install, same_torch

YOYODYNE = "yoyodyne==0.5.27"
# It is installed bare, after these. It also asks for torchvision, which it never uses, and which fails to import
# beside a CPU build of torch.
IMPORTED = "PyYAML jsonargparse[signatures]<5 lightning<3 maxwell numpy omegaconf rich torchmetrics<2 wandb<1"
TIMER = Path(__file__).parent / "comparison" / "yoyodyne_timer.py"
EMBEDDING, HIDDEN, BATCH_ROWS = 64, 128, 32
SPAN = 5  # epochs between checkpoints
SPEED = Target(low=5)


@dataclass(frozen=True)
class Task:
    train: Path
    dev: Path
    test: Path
    epochs: int
    runner: Runner


class Result(NamedTuple):
    speeds: list[float]  # rows a second, in each span
    outputs: list[str]


def column(path: Path, index: int) -> list[str]:
    return [line.split("\t")[index] for line in read_lines(path)]


def run_s2s(task: Task, folder: Path) -> Result:
    machine: Command = ["--use-cpu", "--precision", "fp32", "--threads", task.runner.threads]
    flags = (
        f"--preset inflection --hallucinate 0 --num-embed {EMBEDDING} --rnn-num-hidden {HIDDEN} "
        f"--batch-type sentence --batch-size {BATCH_ROWS} "
        f"--learning-rate-decay-length {task.epochs}e --checkpoint-interval {SPAN}e"
    ).split()
    model, output = folder / "model", folder / "s2s.out"
    files: Command = ["--pairs", task.train, "--validation-pairs", task.dev, "-o", model]
    task.runner.run("s2s-train", [sys.executable, "-m", "s2s.train", *machine, *flags, *files])
    files = ["-m", model, "-i", task.test, "-o", output]
    task.runner.run("s2s-translate", [sys.executable, "-m", "s2s.translate", *machine, "--beam-size", 1, *files])

    tokens_a_row = statistics.mean(len(form) + 1 for form in column(task.train, 1))
    rows = [dict(cell.split("=") for cell in line.split("\t")[1:]) for line in read_lines(model / "metrics")]
    return Result([float(row["target-tokens-per-sec"]) / tokens_a_row for row in rows], read_lines(output))


def run_yoyodyne(task: Task, folder: Path, python: Path) -> Result:
    sizes = {"embedding_size": EMBEDDING, "hidden_size": HIDDEN // 2}  # in each direction, as in s2s
    encoder = {"class_path": "yoyodyne.models.modules.LSTMEncoder", "init_args": sizes}
    network = {"embedding_size": EMBEDDING, "decoder_hidden_size": HIDDEN}
    network_and_encoders = network | {"source_encoder": encoder, "features_encoder": True}
    settings = {
        "seed_everything": 1,
        "model": {"class_path": "yoyodyne.models.PointerGeneratorLSTMModel", "init_args": network_and_encoders},
        "data": {
            "model_dir": str(folder),
            "train": str(task.train),
            "val": str(task.dev),
            "predict": str(task.test),
            "features_col": 3,
            "batch_size": BATCH_ROWS,
        },
        "checkpoint": {"dirpath": str(folder), "filename": "best", "monitor": "val_accuracy", "mode": "max"},
        "prediction": {"path": str(folder / "yoyodyne.out")},
        "trainer": {
            "accelerator": "cpu",
            "max_epochs": task.epochs,
            "check_val_every_n_epoch": SPAN,
            "enable_progress_bar": False,
            "logger": False,
        },
    }
    config, report = folder / "config.yaml", folder / "seconds.json"
    config.write_text(json.dumps(settings), encoding="utf-8")
    task.runner.run("yoyodyne-fit", [python, "-P", TIMER, report, "fit", "--config", config])
    predict: Command = ["predict", "--config", config, "--ckpt_path", folder / "best.ckpt"]
    task.runner.run("yoyodyne-predict", [python.with_name("yoyodyne"), *predict])

    seconds, rows = json.loads(report.read_text(encoding="utf-8")), SPAN * len(read_lines(task.train))
    speeds = [rows / sum(seconds[start : start + SPAN]) for start in range(0, task.epochs, SPAN)]
    return Result(speeds, read_lines(folder / "yoyodyne.out"))


def compare(options: argparse.Namespace) -> None:
    work, name = options.work.resolve(), f"{options.language}-train-{options.size}"
    files = [options.data.resolve() / file for file in (name, f"{options.language}-dev", f"{options.language}-test")]
    for path in files:
        if not path.is_file():
            raise BenchmarkError(f"{path} does not exist; give --data the folder with the task's files")
    runner = Runner(options.threads, work / "logs")
    runner.logs.mkdir(parents=True, exist_ok=True)
    train, dev, test = files
    task, environment = Task(train, dev, test, options.epochs, runner), work / "yoyodyne-env"
    install("Yoyodyne", environment, [[same_torch(), *IMPORTED.split()], ["--no-deps", YOYODYNE]], runner)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        results = {
            "s2s": run_s2s(task, Path(folder)),
            "Yoyodyne": run_yoyodyne(task, Path(folder), environment / "bin" / "python"),
        }

    heading(f"Training on {name} for {task.epochs} epochs, with {runner.threads} threads")
    speeds = {}
    for toolkit, result in results.items():
        right = [output == form for output, form in zip(result.outputs, column(task.test, 1), strict=True)]
        remark = f"test accuracy {100 * statistics.mean(right):.1f}"
        speeds[toolkit] = figure(toolkit, result.speeds[1:], "rows/s", remark=remark)
    verdict("speed, s2s / Yoyodyne", speeds["s2s"] / speeds["Yoyodyne"], SPEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder with files such as spanish-train-medium")
    parser.add_argument("--work", type=Path, required=True, help="a folder to keep between runs")
    parser.add_argument("--language", default="spanish", help="default: spanish")
    parser.add_argument("--size", choices=("low", "medium", "high"), default="medium", help="default: medium")
    parser.add_argument("--epochs", type=int, default=30, help="default: 30")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    options = parser.parse_args()
    if options.epochs % SPAN or options.epochs < 2 * SPAN:
        parser.error(f"--epochs must be a multiple of {SPAN}, and at least {2 * SPAN}")
    try:
        compare(options)
    except (BenchmarkError, OSError) as error:
        sys.exit(f"inflection.py: error: {error}")


if __name__ == "__main__":
    main()

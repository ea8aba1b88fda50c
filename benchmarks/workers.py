"""Training speed of several one-thread workers against one, on Multi30k English to German.

    python benchmarks/workers.py --data MULTI30K_FOLDER

Each round runs `python -m s2s.train` once with one worker and once with several, in fp32 and on the
same batches. The figure is the trainer's own `target-tokens-per-sec` between its first and second
checkpoint, so start-up and warm-up are left out. Run it on an idle machine with a core for each worker.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SMALL = (
    "--num-words 8000 --rnn-residual-connections --rnn-dropout-inputs 0.1 --rnn-decoder-hidden-dropout 0.2 "
    "--encoder rnn --num-layers 2:2 --rnn-cell-type lstm --rnn-num-hidden 256 --num-embed 256 --batch-size 2000"
)
TARGET = 1.4  # two workers over one


def measure(options: argparse.Namespace, workers: int) -> float:
    """Target tokens a second, over all workers."""
    text = {part: f"{options.data}/tok/{part}.lc.norm.tok" for part in ("train", "val")}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "s2s.train", "--quiet", "--use-cpu", "-o", folder]
        command += ["-s", text["train"] + ".en", "-t", text["train"] + ".de"]
        command += ["-vs", text["val"] + ".en", "-vt", text["val"] + ".de"]
        command += f"{SMALL} --workers {workers} --threads 1 --precision fp32 --decode-and-evaluate 0".split()
        command += f"--checkpoint-interval {options.updates} --max-updates {2 * options.updates}".split()
        if subprocess.run(command).returncode:
            sys.exit(f"training failed with --workers {workers}")
        row = dict(cell.split("=") for cell in Path(folder, "metrics").read_text().splitlines()[-1].split("\t")[1:])
    return float(row["target-tokens-per-sec"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="the Multi30k folder, which holds tok/")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--updates", type=int, default=15, help="updates of warm-up, and again of measurement")
    options = parser.parse_args()
    if options.workers < 2:
        parser.error("--workers is compared with one worker; give 2 or more")
    runs: dict[int, list[float]] = {1: [], options.workers: []}
    for _ in range(options.rounds):
        for workers, speeds in runs.items():
            speeds.append(measure(options, workers))
    medians = {workers: statistics.median(speeds) for workers, speeds in runs.items()}
    for workers, speeds in runs.items():
        print(f"SMALL --workers {workers} {medians[workers]:6,.0f} tokens/s ({min(speeds):,.0f} to {max(speeds):,.0f})")
    target = f" (target: {TARGET})" if options.workers == 2 else ""
    print(f"{options.workers} workers / 1: {medians[options.workers] / medians[1]:.2f}{target}")


if __name__ == "__main__":
    main()

"""Training speed of the fused backend against the reference, on Multi30k English to German.

    python benchmarks/backends.py --data MULTI30K_FOLDER

Each round runs `python -m s2s.train` once with each backend, on the same batches. The figure is the
trainer's own `target-tokens-per-sec` between its first and second checkpoint, so start-up and
warm-up are left out. Run it on an otherwise idle machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

COMMON = (
    "--encoder rnn --num-words 8000 --rnn-residual-connections --rnn-dropout-inputs 0.1 "
    "--rnn-decoder-hidden-dropout 0.2"
)
LARGE = "--num-layers 6:6 --rnn-num-hidden 512 --num-embed 512 --batch-size 4000"
WORKLOADS = {
    "SMALL": "--num-layers 2:2 --rnn-cell-type lstm --rnn-num-hidden 256 --num-embed 256 --batch-size 2000",
    "LARGE": f"{LARGE} --rnn-cell-type lstm",
    "DEEP": f"{LARGE} --rnn-cell-type lnlstm --rnn-attention-in-upper-layers",
}
TARGET = 1.5  # fused over reference, on SMALL


def measure(options: argparse.Namespace, backend: str) -> tuple[float, float]:
    """Target tokens a second, and peak resident memory in GB."""
    text = {part: f"{options.data}/tok/{part}.lc.norm.tok" for part in ("train", "val")}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "s2s.train", "--quiet", "--use-cpu", "-o", folder]
        command += ["--backend", backend, "--precision", "fp32"]
        command += ["-s", text["train"] + ".en", "-t", text["train"] + ".de"]
        command += ["-vs", text["val"] + ".en", "-vt", text["val"] + ".de"]
        command += f"{COMMON} {WORKLOADS[options.workload]} --threads {options.threads} --decode-and-evaluate 0".split()
        command += f"--checkpoint-interval {options.updates} --max-updates {2 * options.updates}".split()
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        if status:
            sys.exit(f"training failed with the {backend} backend")
        row = dict(cell.split("=") for cell in Path(folder, "metrics").read_text().splitlines()[-1].split("\t")[1:])
    return float(row["target-tokens-per-sec"]), usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="the Multi30k folder, which holds tok/")
    parser.add_argument("--workload", choices=WORKLOADS, default="SMALL")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--updates", type=int, default=15, help="updates of warm-up, and again of measurement")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    runs: dict[str, list[tuple[float, float]]] = {"reference": [], "fused": []}
    for _ in range(options.rounds):
        for backend, results in runs.items():
            results.append(measure(options, backend))
    medians = {}
    for backend, results in runs.items():
        speeds, peaks = zip(*results, strict=True)
        medians[backend] = statistics.median(speeds)
        spread = f"{min(speeds):,.0f} to {max(speeds):,.0f}"
        print(f"{options.workload} {backend:9} {medians[backend]:6,.0f} tokens/s ({spread}), peak {max(peaks):.2f} GB")
    target = f" (target: {TARGET})" if options.workload == "SMALL" else ""
    print(f"fused / reference: {medians['fused'] / medians['reference']:.2f}{target}")


if __name__ == "__main__":
    main()

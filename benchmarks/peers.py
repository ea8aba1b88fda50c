"""s2s beside OpenNMT-py, and Marian by option, on Multi30k English to German. For Linux.

    python benchmarks/peers.py --data MULTI30K_FOLDER --work WORK_FOLDER

Each peer is installed from the package index into an environment of its own. Environments, data, logs and
the models that translate stay in the work folder for the next run; `--sections prepare` makes them and
measures nothing. The toolkits take turns on the same data and cores. A figure is the median of the rounds,
with their range. Run it on an otherwise idle machine.
"""

import argparse
import functools
import importlib.metadata
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

from comparison import copying, memory, training, translation
from comparison.bench import Bench
from comparison.data import Data
from comparison.marian import Marian
from comparison.opennmt import OpenNMT
from comparison.ours import S2S
from comparison.processes import BenchmarkError, Runner
from comparison.toolkit import Peer, note
from comparison.workloads import DEEP, LARGE, SMALL

SECTIONS: dict[str, Callable[[Bench], None]] = {
    "prepare": translation.prepare,
    "limit": training.limit,
    "small": functools.partial(training.speed, SMALL),
    "large": functools.partial(training.speed, LARGE),
    "deep": functools.partial(training.speed, DEEP),
    "beam": functools.partial(translation.throughput, 5),
    "greedy": functools.partial(translation.throughput, 1),
    "latency": translation.latency,
    "launch": translation.launch,
    "busy": training.beside_a_busy_core,
    "copy": copying.cost,
    "flat": memory.flatness,
    "dry-run": memory.prediction,
}


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the Multi30k folder, which holds tok/")
    parser.add_argument("--work", type=Path, required=True, help="a folder to keep between runs")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="default: all")
    parser.add_argument("--rounds", type=count, default=3, help="default: 3")
    parser.add_argument("--updates", type=count, help="of warm-up, and again of measurement (default: by workload)")
    parser.add_argument("--threads", type=count, default=2, help="and as many cores (default: 2)")
    parser.add_argument("--marian", action="store_true", help="also measure Marian, which takes 1 GB to install")
    return parser.parse_args()


def set_up(options: argparse.Namespace) -> Bench:
    if sys.platform != "linux":
        raise BenchmarkError("it pins cores and reads /proc; run it on Linux")
    cores = sorted(os.sched_getaffinity(0))
    if options.threads > len(cores):
        raise BenchmarkError(f"--threads {options.threads} needs as many cores; give at most {len(cores)}")
    os.sched_setaffinity(0, cores[: options.threads])
    work = options.work.resolve()
    data, runner = Data.lay_out(options.data, work / "data"), Runner(options.threads, work / "logs")
    runner.logs.mkdir(exist_ok=True)
    peers: list[Peer] = [OpenNMT(work, data, runner), *([Marian(work, data, runner)] if options.marian else [])]
    return Bench(data, runner, S2S(work, data, runner), peers, options.rounds, options.updates)


def describe(bench: Bench) -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    software = f"torch {importlib.metadata.version('torch')}, Python {sys.version.split()[0]}"
    settings = f"threads: {bench.runner.threads}, rounds: {bench.rounds}, load at the start: {os.getloadavg()[0]:.1f}"
    return f"{names[0] if names else os.uname().machine}, {software}; {settings}"


def main() -> None:
    options = parse_options()
    try:
        bench = set_up(options)
        print(describe(bench), flush=True)
        for name in options.sections:
            started = time.perf_counter()
            SECTIONS[name](bench)
            note(f"{name} took {time.perf_counter() - started:.0f} s")
    except BenchmarkError as error:
        sys.exit(f"peers.py: error: {error}")
    except OSError as error:
        sys.exit(f"peers.py: error: {error}; check --data, and that --work is a writable folder")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

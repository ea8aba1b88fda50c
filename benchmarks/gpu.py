"""Speed on a GPU: start-up, training and translation, beside the reference backend and OpenNMT-py. For Linux.

    python benchmarks/gpu.py [--opennmt PYTHON]

It needs no data: the text is random words, in sentences of Multi30k's lengths and number. Training speed is the
trainer's own `target-tokens-per-sec`, in its first epoch and in its third. The time to the first update is from
another run, with the caches warm, and ends at the log's first line after that update.

The models learn nothing from such text, so both toolkits translate for a fixed number of steps.
`--smoke` runs the same steps on the CPU at tiny sizes, to check the script; its figures mean nothing.
"""

import argparse
import dataclasses
import importlib.util
import logging
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from backends import COMMON, WORKLOADS
from comparison import workloads
from comparison.data import SOURCE, TARGET, WORDS, Data, read_lines, write_lines
from comparison.opennmt import OpenNMT
from comparison.processes import BenchmarkError, Command, Run, Runner

import s2s
from s2s.backends.cuda.backend import CudaBackend
from s2s.backends.cuda.cudnn import flatten_weights
from s2s.data.vocab import EOS
from s2s.rnn import Cell

LAYER_TARGET = 1.1  # a plain layer's time over torch.nn.LSTM's
STEPS = 16  # of a search
PEER_UPDATES = 50  # of warm-up, and again of measurement
PEER_PRECISIONS = {"SMALL": "fp32", "LARGE": "fp16"}  # it has no cell like DEEP's
TINY = "--rnn-num-hidden 8 --num-embed 8 --num-layers 2:2 --batch-size 200"


def write_text(data: Data, part: str, pairs: int) -> None:
    """Lengths are log-normal, as fitted to Multi30k's English and German. Words are equally likely."""
    rng = np.random.default_rng(pairs)
    source = rng.lognormal(2.52, 0.30, pairs)
    for language, lengths in ((SOURCE, source), (TARGET, source * rng.lognormal(-0.05, 0.17, pairs))):
        counts: list[int] = lengths.round().clip(1, 44).astype(int).tolist()
        write_lines(data.path(part, language), (" ".join(f"w{k}" for k in rng.integers(WORDS, size=n)) for n in counts))


@dataclasses.dataclass(frozen=True)
class Setup:
    data: Data
    runner: Runner
    smoke: bool

    def train(self, name: str, flags: str) -> tuple[Run, list[dict[str, str]]]:
        """Into a folder of that name. Returns the run, and its rows of metrics."""
        folder, path = self.data.folder / name, self.data.path
        files: Command = [
            "-s",
            path("train"),
            "-t",
            path("train", TARGET),
            "-vs",
            path("val"),
            "-vt",
            path("val", TARGET),
        ]
        flags += f" --use-cpu {TINY}" if self.smoke else " --device-ids 0"
        flags = f"{COMMON} {flags} --decode-and-evaluate 0 --checkpoint-interval 1e"
        run = self.runner.run(name, [sys.executable, "-m", "s2s.train", "-o", folder, *files, *flags.split()])
        return run, [dict(cell.split("=") for cell in line.split("\t")[1:]) for line in read_lines(folder / "metrics")]


def measure_training(setup: Setup, workload: str) -> float:
    """Returns the steady speed."""
    flags = f"{WORKLOADS[workload]} --backend fused"
    rows = setup.train(workload, f"{flags} --max-num-epochs 3")[1]
    first, steady = (float(row["target-tokens-per-sec"]) for row in (rows[0], rows[-1]))
    lines = setup.train(f"{workload}-start", f"{flags} --max-updates 1")[0].lines
    started = next(index for index, line in enumerate(lines) if "Training started" in line.text)
    print(f"{workload}: first update after {lines[started + 1].seconds:.1f} s")
    print(f"{workload}: {first:,.0f} tokens/s in the first epoch")
    print(f"{workload}: {steady:,.0f} tokens/s steadily, in {rows[-1]['used-gpu-memory']} MB", flush=True)
    plain = setup.train(f"{workload}-reference", f"{WORKLOADS[workload]} --backend reference --max-updates 40")[1]
    print(f"{workload}: {steady / float(plain[-1]['target-tokens-per-sec']):.1f} times the reference backend")
    return steady


def measure_translation(setup: Setup, workload: str) -> float:
    """Sentences a second at beam 5, through `Translator`, after two passes of warm-up. Returns the first pass's."""
    translator = s2s.Translator(setup.data.folder / workload, use_cpu=setup.smoke, backend="fused")
    # No hypothesis ends early, as none does in OpenNMT-py's run.
    translator._ensemble.models[0].network.get_parameter("output.bias").data[EOS] = -1e4
    lines, speeds = read_lines(setup.data.path("val")), []
    for _ in range(5):
        started = time.perf_counter()
        translator.translate(lines, beam_size=5, max_output_length=STEPS)
        speeds.append(len(lines) / (time.perf_counter() - started))
    print(f"{workload}: {statistics.median(speeds[2:]):,.0f} sentences/s at beam 5; {speeds[0]:,.0f} on the first pass")
    return speeds[0]


def compare_peer(setup: Setup, python: Path, name: str, tokens: float, sentences: float) -> None:
    class Installed(OpenNMT):
        search_flags = f"-min_length {STEPS} -max_length {STEPS} -gpu {-1 if setup.smoke else 0}".split()
        further_settings = {} if setup.smoke else {"gpu_ranks": [0], "model_dtype": PEER_PRECISIONS[name]}

        @property
        def python(self) -> Path:
            return python

    workload = dataclasses.replace(getattr(workloads, name), updates=PEER_UPDATES)
    if setup.smoke:
        workload = dataclasses.replace(workload, layers=2, size=8, batch=200, updates=2)
    peer = Installed(setup.data.folder / f"{name}-peer", setup.data, setup.runner)
    speed = peer.train(workload, 1).speed
    print(f"{name}: OpenNMT-py trains {speed:,.0f} tokens/s in {PEER_PRECISIONS[name]}; s2s {tokens / speed:.1f} times")
    peer.learn(dataclasses.replace(workload, updates=1))
    speed = max(peer.translate("val", 5, batch).speed for batch in (128, 1024))
    print(
        f"{name}: OpenNMT-py translates {speed:,.0f} sentences/s on its first pass; s2s {sentences / speed:.1f} times"
    )


def seconds(layer: Callable[[], torch.Tensor], leaves: list[torch.Tensor], grad: torch.Tensor, calls: int) -> float:
    """For one forward and backward."""
    start = time.perf_counter()
    for _ in range(calls):
        torch.autograd.grad(layer(), leaves, grad)
    if grad.is_cuda:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def compare_layer(device: str, shape: tuple[int, int, int], dtype: torch.dtype, calls: int) -> None:
    """With the same weights and the same products on both sides: strict fp32, or the TF32 that serves for bf16."""
    settings: Any = torch.backends.cudnn.rnn
    settings.fp32_precision = "ieee" if dtype == torch.float32 else "tf32"
    theirs, cell = torch.nn.LSTM(shape[2], shape[2]).to(device), Cell("lstm", shape[2], shape[2]).to(device)
    cell.input.load_state_dict({"weight": theirs.weight_ih_l0, "bias": theirs.bias_ih_l0})
    cell.recurrent.load_state_dict({"weight": theirs.weight_hh_l0, "bias": theirs.bias_hh_l0})
    flatten_weights(cell)
    x, grad = torch.randn(shape, device=device, requires_grad=True), torch.randn(shape, device=device)
    backend = CudaBackend(dtype)
    rounds = [
        (
            seconds(lambda: backend.layer(cell.weights(), x), [x, *cell.parameters()], grad, calls),
            seconds(lambda: theirs(x)[0], [x, *theirs.parameters()], grad, calls),
        )
        for _ in range(6)
    ]
    ours, torchs = (1000 * statistics.median(times) for times in zip(*rounds[1:], strict=True))
    name = f"layer {' x '.join(map(str, shape))}, {settings.fp32_precision}"
    print(f"{name}: {ours:.2f} ms, {ours / torchs:.2f} times torch.nn.LSTM's (target: at most {LAYER_TARGET})")


def measure(options: argparse.Namespace, folder: Path) -> None:
    devices = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    setup = Setup(Data(folder), Runner(torch.get_num_threads(), folder, devices), options.smoke)
    write_text(setup.data, "train", 20 if options.smoke else options.pairs)
    write_text(setup.data, "val", 5 if options.smoke else 1014)
    for workload in options.workloads:
        tokens, sentences = measure_training(setup, workload), measure_translation(setup, workload)
        if options.opennmt and workload in PEER_PRECISIONS:
            compare_peer(setup, options.opennmt, workload, tokens, sentences)
    device, shape, calls = ("cpu", (3, 2, 8), 2) if options.smoke else ("cuda", (14, 285, 512), 50)  # LARGE's batch
    for dtype in (torch.float32, torch.bfloat16):
        compare_layer(device, shape, dtype, calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", choices=WORKLOADS, nargs="*", default=list(WORKLOADS))
    parser.add_argument("--pairs", type=int, default=29_000, help="sentence pairs in an epoch")
    here = sys.executable if importlib.util.find_spec("onmt") else None
    parser.add_argument(
        "--opennmt", type=Path, default=here, help="a Python that has OpenNMT-py (default: this one, if it has)"
    )
    parser.add_argument("--smoke", action="store_true", help="on the CPU, at tiny sizes")
    options = parser.parse_args()
    if not (options.smoke or torch.cuda.is_available()):
        sys.exit("no GPU found; --smoke checks the script without one")
    print(f"{'CPU' if options.smoke else torch.cuda.get_device_name()}, torch {torch.__version__}")
    logging.disable(logging.WARNING)  # every output is cut short
    with tempfile.TemporaryDirectory() as folder:
        try:
            measure(options, Path(folder))
        except BenchmarkError as error:
            sys.exit(f"gpu.py: error: {error}")


if __name__ == "__main__":
    main()

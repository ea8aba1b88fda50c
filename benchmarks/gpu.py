"""Training speed on a GPU: the fused backend against the reference, and a plain layer against torch.nn.LSTM.

    python benchmarks/gpu.py

It needs no data: the text is random words, in sentences of Multi30k's lengths. Each figure is the trainer's
own `target-tokens-per-sec` over its third epoch, so compiling kernels and capturing graphs are left out.
`--smoke` runs the same steps on the CPU at tiny sizes, to check the script; its figures mean nothing.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from backends import COMMON, WORKLOADS

from s2s.backends.cuda.backend import CudaBackend, flatten_weights
from s2s.rnn import Cell

TARGET = 5  # fused over reference, on DEEP
LAYER_TARGET = 1.1  # a plain layer's time over torch.nn.LSTM's
RUNS = (("reference", "fp32"), ("fused", "fp32"), ("fused", "auto"))
WORDS = 8000
TINY = "--use-cpu --rnn-num-hidden 8 --num-embed 8 --num-layers 2:2 --batch-size 200"


def write_text(folder: Path, name: str, pairs: int) -> None:
    """Lengths are log-normal, as fitted to Multi30k's English and German. Words are equally likely."""
    rng = np.random.default_rng(pairs)
    source = rng.lognormal(2.52, 0.30, pairs)
    for suffix, lengths in (("src", source), ("trg", source * rng.lognormal(-0.05, 0.17, pairs))):
        counts: list[int] = lengths.round().clip(1, 44).astype(int).tolist()
        lines = (" ".join(f"w{k}" for k in rng.integers(WORDS, size=count)) for count in counts)
        (folder / f"{name}.{suffix}").write_text("".join(f"{line}\n" for line in lines), encoding="ascii")


def train(data: Path, flags: str) -> tuple[float, float]:
    """Target tokens a second, and peak GPU memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        command: list[str | Path] = [sys.executable, "-m", "s2s.train", "--quiet", "-o", folder, *flags.split()]
        command += [
            "-s",
            data / "train.src",
            "-t",
            data / "train.trg",
            "-vs",
            data / "val.src",
            "-vt",
            data / "val.trg",
        ]
        command += ["--decode-and-evaluate", "0", "--checkpoint-interval", "1e", "--max-num-epochs", "3"]
        if subprocess.run(command).returncode:
            sys.exit(f"training failed with {flags}")
        row = dict(cell.split("=") for cell in Path(folder, "metrics").read_text().splitlines()[-1].split("\t")[1:])
    return float(row["target-tokens-per-sec"]), float(row["used-gpu-memory"])


def compare_training(data: Path, workload: str, extra: str) -> None:
    speeds = []
    for backend, precision in RUNS:
        speed, memory = train(
            data, f"{COMMON} {WORKLOADS[workload]} --backend {backend} --precision {precision} {extra}"
        )
        speeds.append(speed)
        line = f"{workload:5} {backend:9} {precision} {speed:9,.0f} tokens/s, peak {memory:6,.0f} MB"
        target = f" (target: {TARGET})" if (workload, precision) == ("DEEP", "auto") else ""
        print(
            line + (f", {speed / speeds[0]:.2f} times the reference{target}" if backend == "fused" else ""), flush=True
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", choices=WORKLOADS, nargs="*", default=list(WORKLOADS))
    parser.add_argument("--pairs", type=int, default=10_000, help="sentence pairs in an epoch")
    parser.add_argument("--smoke", action="store_true", help="on the CPU, at tiny sizes")
    options = parser.parse_args()
    if not (options.smoke or torch.cuda.is_available()):
        sys.exit("no GPU found; --smoke checks the script without one")
    print(f"{'CPU' if options.smoke else torch.cuda.get_device_name()}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        write_text(Path(folder), "train", 20 if options.smoke else options.pairs)
        write_text(Path(folder), "val", 5 if options.smoke else 100)
        for workload in options.workloads:
            compare_training(Path(folder), workload, TINY if options.smoke else "--device-ids 0")
    device, shape, calls = ("cpu", (3, 2, 8), 2) if options.smoke else ("cuda", (14, 285, 512), 50)  # LARGE's batch
    for dtype in (torch.float32, torch.bfloat16):
        compare_layer(device, shape, dtype, calls)


if __name__ == "__main__":
    main()

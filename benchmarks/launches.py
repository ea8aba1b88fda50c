"""Launches for each decoder time step of training, forward plus backward, before CUDA graphs.

    python benchmarks/launches.py

It needs Triton, but no GPU: the model runs on the meta device, which has shapes and no data. A launch is
a Triton kernel, or an operator that does more than make a view or reserve memory. The figure is what a
longer target adds to a batch's count, so it includes the weights' gradients and leaves out the encoder.
"""

import argparse
from collections import Counter
from typing import Any

import torch
from backends import COMMON, WORKLOADS
from torch.utils._python_dispatch import TorchDispatchMode

from s2s.backends import DTYPES, Backend
from s2s.backends.cuda.backend import CudaBackend
from s2s.backends.cuda.triton_kernels import TritonKernels
from s2s.cli.parser import parse_flags
from s2s.config.commands import TrainConfig
from s2s.config.model import DropoutConfig, ModelConfig
from s2s.data.batches import Batch
from s2s.model.seq2seq import Seq2Seq

TARGET = 1 / 3  # fused over reference, on DEEP
USUAL = 14  # tokens in a Multi30k sentence, with its end marker
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}


class Launches(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if not func.is_view and torch.Tag.inplace_view not in func.tags and name not in FREE:
            self.counts[name] += 1
        return func(*args, **kwargs or {})


class CountedKernels(TritonKernels):
    def __init__(self, launches: Launches) -> None:
        self.counts = launches.counts

    def launch(self, kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
        self.counts[f"Triton {kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}"] += 1


def count(given: dict[str, Any], precision: str | None, steps: int) -> Counter[str]:
    """For one batch. Without a precision, of the reference backend."""
    rows, words, launches = given["batch_size"] // USUAL, given["num_words"][1], Launches()
    backend = CudaBackend(DTYPES[precision], CountedKernels(launches)) if precision else Backend()
    with torch.device("meta"):
        network = Seq2Seq(ModelConfig.build(given), [words], words, USUAL)
        shapes = (2, rows, 1), (rows,), (steps, rows), (steps * rows,), (steps * rows,)
        batch = Batch(*(torch.empty(shape, dtype=torch.int64) for shape in shapes))
    with launches:
        network.loss(backend, batch, 0.1, DropoutConfig.build(given)).smoothed.backward()
    return launches.counts


def per_step(given: dict[str, Any], precision: str | None) -> dict[str, float]:
    added = count(given, precision, 2 + USUAL) - count(given, precision, 2)
    return {name: number / USUAL for name, number in added.most_common()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workload", choices=WORKLOADS, default="DEEP")
    parser.add_argument(
        "--precisions", choices=DTYPES, nargs="+", default=["fp32", "bf16"], help="of the fused backend"
    )
    parser.add_argument("--operators", action="store_true", help="also list the launches by operator")
    options = parser.parse_args()
    given = TrainConfig.gather(parse_flags(TrainConfig, "", "", f"{COMMON} {WORKLOADS[options.workload]}".split()))
    totals = []
    for precision in (None, *options.precisions):
        counts = per_step(given, precision)
        totals.append(sum(counts.values()))
        name = f"fused {precision}" if precision else "reference fp32"
        share = f", {totals[-1] / totals[0]:.3f} of the reference" if precision else ""
        print(f"{options.workload} {name:14} {totals[-1]:6.1f} launches a step{share}")
        for operator, number in counts.items() if options.operators else ():
            print(f"    {number:6.1f} {operator}")
    if options.workload == "DEEP":
        print(f"target: at most {TARGET:.3f}")


if __name__ == "__main__":
    main()

"""What training on a GPU launches: for a whole update, and how many graphs an epoch needs.

    python benchmarks/launches.py [--data MULTI30K_FOLDER --configs YAML ...]

It needs Triton, but no GPU: the trainer runs on the meta device, which has shapes and no data. A launch is
a Triton kernel, or an operator on the device that does more than make a view or reserve memory. An operator
over a list of tensors counts once.
"""

import argparse
import contextlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from backends import COMMON, WORKLOADS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from s2s.backends import DTYPES, Backend
from s2s.backends.cuda.backend import CudaBackend
from s2s.backends.cuda.triton_kernels import TritonKernels
from s2s.backends.cuda.triton_loops.backend import LoopBackend
from s2s.cli.parser import parse_flags
from s2s.config.commands import TrainConfig
from s2s.config.data import TextConfig
from s2s.config.model import LengthConfig
from s2s.data.batches import make_batch
from s2s.data.codec import Codec
from s2s.data.corpus import Corpus, Side
from s2s.data.vocab import SPECIALS, Vocabulary
from s2s.model.description import Description, Model
from s2s.model.padding import pad_batch
from s2s.run.data_source import DataSource
from s2s.run.member import MemberJob
from s2s.run.setup import look, set_up
from s2s.text.tokenizers import Tokenizer
from s2s.training.distributed.team import Team
from s2s.training.optim.schedule import Schedule
from s2s.training.run_folder import RunFolder
from s2s.training.step import Updater

SOURCE, TARGET = 16, 14  # positions of a usual Multi30k batch, with the end markers
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}


class Launches(TorchDispatchMode):
    """It also stands in for the pool of graphs."""

    def __init__(self) -> None:
        super().__init__()
        self.inside, self.outside = Counter[str](), Counter[str]()
        self.counts = self.outside

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        result = None if name == "_fused_adam_" else func(*args, **kwargs or {})  # the meta device lacks that one
        is_free = func.is_view or torch.Tag.inplace_view in func.tags or name in FREE
        if not is_free and any(isinstance(x, torch.Tensor) and x.is_meta for x in tree_leaves((args, result))):
            self.counts[name] += 1
        return result

    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        self.counts = self.inside
        result = work()
        self.counts = self.outside
        return lambda: self.outside.update(["graph"]), result


class CountedKernels(TritonKernels):
    def __init__(self, launches: Launches) -> None:
        self.launches = launches

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        self.launches.counts[f"Triton {kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}"] += 1


@contextlib.contextmanager
def counted_graphs(launches: Launches) -> Iterator[None]:
    """Each is captured at once, as all but a run's first are. Nothing can be compared without data."""
    with (
        mock.patch("s2s.training.passes.uses_graphs", lambda config, device, backend: backend.name != "reference"),
        mock.patch("s2s.backends.cuda.graphs.CudaGraphPool", lambda device: launches),
        mock.patch("s2s.backends.cuda.graphs.CHECKED_GRAPHS", 0),
    ):
        yield


def options_of(flags: str) -> dict[str, Any]:
    return TrainConfig.gather(parse_flags(TrainConfig, "", "", flags.split()))


def count_update(workload: str, make_backend: Callable[[TritonKernels], Backend]) -> Launches:
    given = options_of(f"{COMMON} {WORKLOADS[workload]} --pairs none --validation-pairs none -o none")
    config, launches = TrainConfig.build(given), Launches()
    vocab = Vocabulary([*SPECIALS, *map(str, range(given["num_words"][1]))])
    codec = Codec(TextConfig(), Tokenizer(), Tokenizer(), (vocab,), vocab)
    description = Description(config.model, LengthConfig(), codec)
    with torch.device("meta"):
        model = Model(description, description.build())
    rows = config.batch.batch_size // TARGET
    source, target = (Side.from_lists([[[len(SPECIALS)] * (size - 1)]] * rows) for size in (SOURCE, TARGET))
    corpus = Corpus(source, target)
    with counted_graphs(launches):
        updater = Updater(
            model, make_backend(CountedKernels(launches)), corpus, config, Schedule(config.schedule, 1, 1), Team()
        )
        with launches:
            updater.step([np.arange(rows)], (0,), 1.0)
    return launches


def count_graphs(config: Path, data: Path) -> int:
    """The padded shapes in the first epoch."""
    train, val = (f"{data}/tok/{part}.lc.norm.tok" for part in ("train", "val"))
    with tempfile.TemporaryDirectory() as path:
        files = f"-s {train}.en -t {train}.de -vs {val}.en -vt {val}.de -o {path}"
        folder = RunFolder(Path(path))
        with contextlib.closing(DataSource(folder.states, writes=False)) as source:
            run = set_up(look(options_of(f"--config {config} {files} --dry-run --use-cpu"), folder, Team()), source)
            job = MemberJob(run.plan.members[0], run.models[0], run.data.corpus, run.validator, run.device, folder, 13)
            trainer = job.trainer(run.progress, {}, run.team)
            order, shapes = trainer.order, set()
            for _ in range(trainer.limits.epoch_updates):
                for batch in order.take():
                    padded = pad_batch(make_batch(order.corpus, batch, True), trainer.model.network)
                    shapes.add(tuple(part.shape for part in padded.tensors()))
    return len(shapes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", choices=WORKLOADS, nargs="+", default=list(WORKLOADS))
    parser.add_argument("--precision", choices=DTYPES, default="bf16", help="default: bf16")
    parser.add_argument("--fallback", action="store_true", help="count without the whole loops, and without cuDNN")
    parser.add_argument("--operators", action="store_true", help="also list the launches by operator")
    parser.add_argument("--data", type=Path, help="the Multi30k folder, which holds tok/")
    parser.add_argument("--configs", type=Path, nargs="+", default=[], help="count these configs' graphs on that data")
    options = parser.parse_args()
    if options.configs and not options.data:
        parser.error("--configs needs --data")
    for config in options.configs:
        print(f"{config}: {count_graphs(config, options.data)} graphs for an epoch, and one for the update")
    kind = CudaBackend if options.fallback else LoopBackend
    for workload in options.workloads:
        launches = count_update(workload, lambda kernels: kind(DTYPES[options.precision], kernels, cudnn=False))
        for operator, number in (launches.inside + launches.outside).most_common() if options.operators else ():
            print(f"    {number:5} {operator}")
        outside = launches.outside.total()
        print(f"{workload} update: {launches.inside.total() + outside} launches, {outside} outside the graph")


if __name__ == "__main__":
    main()

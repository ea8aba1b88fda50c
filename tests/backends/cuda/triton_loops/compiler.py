"""Compiles what a model's update launches, for a GPU that need not exist. Run it with CAPABILITY and s2s.train's flags.

The model is on the meta device, where a tensor's address is its offset. It prints a JSON record of each launch, and an
empty line after each of two batches.
"""

import sys
from unittest import mock

import numpy as np
import torch
import triton

from s2s.backends.cuda.triton_loops.backend import LoopBackend
from s2s.cli.parser import parse_flags
from s2s.config.commands import TrainConfig
from s2s.training.distributed.team import Team
from s2s.training.optim.schedule import Schedule
from s2s.training.step import Updater
from tests.backends.cuda.triton_kernels.compiler import AbsentGpu, Compiling
from tests.helpers import corpus_for, tiny_model

if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentGpu(int(sys.argv[1])))
    flags = [*sys.argv[2:], *["--pairs", "none", "--validation-pairs", "none", "-o", "none"]]
    config = TrainConfig.build(TrainConfig.gather(parse_flags(TrainConfig, "", "", flags)))
    with torch.device("meta"):
        model = tiny_model(tokens=map(str, range(8000)), **config.model.values())
    corpus = corpus_for(model.network, [(2, 1), (2, 2), (2, 1), (9, 2)], 0)
    with (
        mock.patch("s2s.training.passes.uses_graphs"),
        mock.patch("torch._fused_adam_"),  # the meta device lacks it
        mock.patch(
            "s2s.backends.cuda.graphs.Graphs.run",
            lambda _, key, work, batch, changed: work(*batch.unpack(batch.send())),
        ),
    ):
        updater = Updater(
            model, LoopBackend(torch.bfloat16, Compiling()), corpus, config, Schedule(config.schedule, 1, 1), Team()
        )
        for batch in (np.arange(3), np.array([3])):
            updater.step([batch], (0,), 1.0)
            print()

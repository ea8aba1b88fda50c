"""Runs the optimiser's update as one CUDA graph, over flat buffers."""

import torch
from torch import Tensor

from s2s.backends.cuda.graphs import Graphs
from s2s.backends.cuda.transfer import PinnedBatch
from s2s.backends.protocols import Loss
from s2s.errors.recovery import is_out_of_memory
from s2s.training.optim.flat import FlatOptimizer
from s2s.training.optim.schedule import Schedule
from s2s.training.update import Update


class GraphedUpdate:
    """Wraps an `Update` that has a `FlatOptimizer`. At each step, the host sends the device only a few numbers."""

    def __init__(self, update: Update, schedule: Schedule, strict: bool) -> None:
        assert isinstance(update.optimizer, FlatOptimizer)
        self.update = update
        self.optimizer = update.optimizer
        self.schedule = schedule
        self.sums = update.tally.new_zeros(len(Loss._fields))
        self.graphs = Graphs("the update", update.tally.device, torch.float32, strict, most=1)
        self.changed = [*update.state(), *self.optimizer.gradients.buffers.values()]

    def _work(self, numbers: Tensor) -> None:
        tokens, rate_scale = numbers
        self.update(self.sums, tokens, self.update.next_rate(self.schedule) * rate_scale)

    def __call__(self, sums: Tensor, tokens: int, rate_scale: float) -> None:
        self.optimizer.collect_gradients()
        self.sums.copy_(sums)
        numbers = PinnedBatch([torch.tensor([tokens, rate_scale], dtype=torch.float64)], self.sums.device)
        try:
            self.graphs.run("update", self._work, numbers, self.changed)
            return
        except RuntimeError as error:
            if not (is_out_of_memory(error) and self.graphs.enabled):
                raise
        # Checking a graph copies every tensor that it changes, and memory ran out. The attempt has been undone.
        self.graphs.enabled = False
        self.graphs.run("update", self._work, numbers, self.changed)

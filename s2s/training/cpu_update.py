"""Applies Adam with the C kernels. A step with a non-finite loss or gradient falls back to the plain `Update`.

The gradient tensors are zeroed after each step and not freed, because the next recorded pass adds to them.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from s2s.backends.cpu.library import Library
from s2s.backends.cpu.losses import gradients_of
from s2s.backends.cpu.memory import FLOAT
from s2s.training.optim.optimizer import Optimizer
from s2s.training.optim.schedule import Schedule
from s2s.training.progress import Tally
from s2s.training.update import Update

_RUN = 2**13  # elements in a run, which is the chunk of one weight that a thread takes at once


class CpuUpdate(Update):
    def __init__(self, optimizer: Optimizer, average: Mapping[str, Tensor], library: Library) -> None:
        super().__init__(optimizer, average)
        self.library = library
        sizes = np.array([weight.numel() for weight in optimizer.weights.values()])
        self.owners = np.arange(len(sizes)).repeat(-(-sizes // _RUN))  # the index of each run's weight
        self.starts = np.concatenate([np.arange(0, size, _RUN) for size in sizes])
        self.counts, self.elements = np.minimum(sizes[self.owners] - self.starts, _RUN), int(sizes.sum())
        self.decays = np.array([name in optimizer.decayed for name in optimizer.weights])[self.owners]
        self.weights = list(optimizer.weights.values())
        self.addresses: list[int] = []  # of the weights and their gradients, when `runs` was made
        self.runs = np.zeros(0)

    def _runs(self, grads: list[Tensor]) -> np.ndarray:
        """Returns a row for each run, laid out as the struct `Run` in update.c."""
        weights, slots, average = self.optimizer.weights, self.optimizer.slots, self.average
        columns = [weights.values(), grads, *zip(*slots.values(), strict=True)]
        assert all(x.is_contiguous() and x.dtype is torch.float32 for column in columns for x in column)
        columns += [[average[name] for name in weights]] if average else []
        addresses = np.array([[x.data_ptr() for x in column] for column in columns]).T
        runs = np.zeros((len(self.owners), 7), np.int64)
        runs[:, : len(columns)] = addresses[self.owners] + FLOAT * self.starts[:, None]
        runs[:, -2], runs[:, -1] = self.counts, self.decays
        return runs

    def _settings(self, rate: float, norm: float, updates: float) -> dict[str, float]:
        optimizer, config = self.optimizer, self.optimizer.config
        threshold, is_decoupled = config.gradient_clipping_threshold, config.optimizer == "adamw"
        beta1, beta2, number = optimizer.settings["beta1"], optimizer.settings["beta2"], float(optimizer.count) + 1
        return {
            "factor": 1 / max(1, norm / threshold) if optimizer.clipping == "norm" else 1,
            "bound": threshold if optimizer.clipping == "abs" else math.inf,
            "kept": 1 - rate * config.weight_decay if is_decoupled else 1,
            "decay": 0 if is_decoupled else config.weight_decay,
            "rate": rate * math.sqrt(1 - beta2**number) / (1 - beta1**number),
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": optimizer.settings["epsilon"],
            "share": max(9 / (10 + updates), 1 - config.weight_average_decay),
        }

    def next_rate(self, schedule: Schedule) -> float:
        return schedule.rate_of(int(Tally(*self.tally.tolist()).updates) + 1)

    def __call__(self, sums: Tensor, tokens: Tensor | int, rate: Tensor | float) -> None:
        grads = gradients_of(self.weights)
        if (addresses := list(map(Tensor.data_ptr, self.weights + grads))) != self.addresses:
            self.addresses, self.runs = addresses, self._runs(grads)
        runs, squares = self.runs, np.empty(len(self.runs))
        self.library("squares", runs=runs, count=len(runs), elements=self.elements, sums=squares)
        norm, (smoothed, nll, correct) = math.sqrt(squares.sum()), sums.tolist()
        if not math.isfinite(norm + smoothed + nll):
            return super().__call__(sums, tokens, rate)
        counts = self.tally.numpy()
        tally = Tally(*counts.tolist())
        settings = self._settings(float(rate), norm, tally.updates)
        self.library("adam", runs=runs, count=len(runs), elements=self.elements, **settings)
        self.optimizer.count.numpy()[()] += 1
        counts += Tally(updates=1, smoothed=smoothed, nll=nll, correct=correct, tokens=int(tokens))
        counts[:] = Tally(*counts.tolist())._replace(streak=0, norm=norm)

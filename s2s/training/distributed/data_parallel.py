"""One update over several workers: each takes a part of every batch, and their gradients are added up."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from s2s.backends.foreach import copy_all
from s2s.backends.protocols import Loss
from s2s.data.corpus import Corpus
from s2s.training.distributed.team import Team

_TARGET_COST = 3  # in source tokens: a target token also pays for attention and the output layer
_ALIGNMENT = 16  # elements; kernels are faster on aligned tensors


def split(corpus: Corpus, batch: np.ndarray, count: int) -> list[np.ndarray]:
    """Splits a batch into `count` contiguous slices of about equal work. Some are empty if the batch is tiny.

    A batch is sorted by length, so a contiguous slice needs less padding than a strided one would.
    """
    source, target = (side.offsets[batch + 1] - side.offsets[batch] + 1 for side in (corpus.source, corpus.target))
    costs = source + _TARGET_COST * target
    middles = np.cumsum(costs) - costs / 2
    return np.split(batch, np.searchsorted(middles, costs.sum() * np.arange(1, count) / count))


class GradientAllReduce:
    """One buffer for all gradients and the loss sums, so that an update takes one all-reduce and one copy."""

    def __init__(self, weights: Iterable[Tensor], team: Team) -> None:
        self.weights = list(weights)
        self.team = team
        sizes = [weight.numel() + -weight.numel() % _ALIGNMENT for weight in self.weights]
        sizes.append(len(Loss._fields))
        self.buffer = self.weights[0].new_zeros(sum(sizes))
        *parts, self.sums = self.buffer.split(sizes)
        self.views = [part[: w.numel()].view(w.shape) for part, w in zip(parts, self.weights, strict=True)]

    @torch.no_grad()
    def __call__(self, sums: Tensor) -> Tensor:
        """Replaces this worker's gradients by the sum over all workers, and returns the total of their `sums`."""
        targets, sources = [self.sums], [sums.float()]
        for weight, view in zip(self.weights, self.views, strict=True):
            if weight.grad is None:
                view.zero_()
            else:
                targets.append(view)
                sources.append(weight.grad)
            weight.grad = view
        copy_all(targets, sources)
        self.team.all_reduce(self.buffer)
        return self.sums.double()

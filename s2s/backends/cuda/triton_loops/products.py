"""A loop's products with weight matrices."""

from collections.abc import Sequence

import torch
from torch import Tensor

from s2s.backends.cuda.triton_loops.slots import Index, Slot
from s2s.backends.cuda.triton_loops.tape import LoopTape


def wide_product(x: Tensor, y: Tensor) -> Tensor:
    """Returns a batched matrix product in fp32, without rounding cuBLAS's fp32 sums to the operands' type."""
    if x.is_cpu or x.dtype == torch.float32:
        return torch.bmm(x.float(), y.float())
    return torch.bmm(x, y, torch.float32)


def _as_matrices(x: Tensor) -> Tensor:
    """Views (G, B, n) or (G, T, B, n) as (G, N, n), and never copies."""
    return x.view(len(x), -1, x.shape[-1])


class Product:
    """A batched matrix product, with a weight for each entry of the slots. A group may span several entries."""

    def __init__(self, tape: LoopTape, x: Slot, weights: Sequence[Tensor], y: Slot, per_group: int = 1) -> None:
        self.timeline = tape.timeline
        self.x = x
        self.y = y
        self.per_group = per_group
        self.weights = tape.rounded(weights)
        tape.takes(weights, self._gradients)

    def _multiply(self, x: Tensor, weights: Tensor, out: Tensor, at: Index) -> None:
        groups, ticks = at
        first, end, _ = groups.indices(len(weights) // self.per_group)
        entries = slice(first * self.per_group, end * self.per_group)
        torch.bmm(_as_matrices(x[entries, ticks]), weights[entries], out=_as_matrices(out[entries, ticks]))

    def forward(self, at: Index) -> None:
        self._multiply(self.x.data, self.weights.mT, self.y.data, at)

    def backward(self, at: Index) -> None:
        self._multiply(self.y.grad, self.weights, self.x.grad, at)

    def _gradients(self) -> Sequence[Tensor]:
        by_entry = []
        for entry in range(self.per_group):
            grad, x = (self.timeline.by_step(part[entry :: self.per_group]) for part in (self.y.grad, self.x.data))
            by_entry.append(wide_product(_as_matrices(grad).mT, _as_matrices(x)))
        return [gradient for group in zip(*by_entry, strict=True) for gradient in group]


def product(tape: LoopTape, x: Slot, weights: Sequence[Tensor]) -> Slot:
    """Adds a product to the step, and returns its result."""
    y = tape.slot(len(weights[0]), len(weights))
    tape.step.append(Product(tape, x, weights, y))
    return y

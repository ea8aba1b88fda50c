"""The steps of a time loop that run as one compiled kernel forward and one backward."""

from typing import Any

import torch
from torch import Tensor

from s2s.backends.fused.loops import Gradients, Loop
from s2s.backends.protocols import CellWeights, Kernels, Norm, State, new_totals, pack_norms


def _contiguous(*tensors: Tensor | None) -> list[Any]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


class CellLoop(Loop):
    """A cell's pointwise part in a loop. A step's inputs are a, b, the old state and the mask."""

    def __init__(self, kernels: Kernels, cell: CellWeights) -> None:
        self.kernels, self.kind, self.norms = kernels, cell.kind, pack_norms(cell.norms)
        super().__init__(self.norms)

    def forward(self, *inputs: Any) -> State:
        a, b, old, mask = _contiguous(*inputs)
        return self.kernels.cell_forward(self.kind, a, b, old, mask, self.norms)

    def backward(self, grads: Gradients, *inputs: Any) -> Gradients:
        a, b, old, mask = _contiguous(*inputs)
        dh, dc = _contiguous(grads[0], grads[1] if len(grads) > 1 else None)
        if self.norms is not None and self.totals[0] is None:
            self.totals[0] = new_totals(self.kernels, self.norms, len(a))
        dh = torch.zeros_like(old) if dh is None else dh
        return *self.kernels.cell_backward(self.kind, a, b, old, mask, self.norms, dh, dc, self.totals[0]), None

    def finish(self) -> Gradients:
        return [None if total is None else total.sum(0) for total in super().finish()]


class MlpAttentionLoop(Loop):
    KEPT = (1,)

    def __init__(
        self, kernels: Kernels, keys: Tensor, values: Tensor, lengths: Tensor, vector: Tensor, norm: Norm | None
    ) -> None:
        self.kernels, self.packed = kernels, torch.stack([vector, *(norm or ())])
        self.keys, self.values, self.lengths = _contiguous(keys, values, lengths)
        super().__init__(self.keys, self.values, self.packed)
        self.pending: list[tuple[Tensor, Tensor]] = []

    def forward(self, *inputs: Any) -> State:
        return self.kernels.attention_forward(self.keys, self.values, self.lengths, inputs[0].contiguous(), self.packed)

    def backward(self, grads: Gradients, *inputs: Any) -> Gradients:
        queries, weights, dcontext, dweights = _contiguous(*inputs, *grads)
        assert queries.shape[1] == 1, "gradients are taken with one hypothesis a sentence"
        if not self.pending:
            self.dkeys = torch.zeros_like(self.keys)
            self.dpacked = self.packed.new_zeros(len(queries), *self.packed.shape)
        self.pending.append((weights.detach(), dcontext))
        given = self.keys, self.values, self.lengths, queries, self.packed
        return [self.kernels.attention_backward(*given, weights, dcontext, self.dkeys, self.dpacked, dweights)]

    def finish(self) -> Gradients:
        if not self.pending:
            return [None] * 3
        weights, dcontexts = (torch.cat(parts, 1) for parts in zip(*self.pending, strict=True))
        totals = self.dkeys, torch.bmm(weights.mT, dcontexts), self.dpacked.sum(0)
        del self.pending[:], self.dkeys, self.dpacked
        return totals

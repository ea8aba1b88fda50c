"""What a set of compiled kernels provides: Triton's on a GPU, and the C ones on a CPU.

Kernels keep nothing between calls. A backward computes again what it needs from the forward's inputs,
and adds the gradients of shared weights to totals of several rows. Only their sum counts; the rows are
there so that no two threads write to one place, and the order of summing is fixed.
All tensors are contiguous, and all
arithmetic is in fp32.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from s2s.backends.reference import Norm, State


def pack_norms(norms: Sequence[Norm]) -> Tensor | None:
    """(P,): the first norm's gain, its offset, the second norm's gain, and so on."""
    return torch.cat([part.flatten() for norm in norms for part in norm]) if norms else None


def new_totals(kernels: "Kernels", norms: Tensor, rows: int) -> Tensor:
    return norms.new_zeros(-(-rows // kernels.rows_per_total), len(norms))


class Kernels(Protocol):
    name: str
    rows_per_total: int  # a cell's totals have one row for so many of its own

    def cell_forward(
        self, kind: str, a: Tensor, b: Tensor, old: Tensor, mask: Tensor | None, norms: Tensor | None
    ) -> State:
        """`Backend.cell` for the LSTM and GRU kinds. `old` (N, H) is an LSTM's c or a GRU's h; `norms` are packed."""
        ...

    def cell_backward(
        self,
        kind: str,
        a: Tensor,
        b: Tensor,
        old: Tensor,
        mask: Tensor | None,
        norms: Tensor | None,
        dh: Tensor,
        dc: Tensor | None,
        totals: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of `a`, `b` and `old`; the first two may be one tensor. Adds the norms' to `totals`."""
        ...

    def attention_forward(
        self, keys: Tensor, values: Tensor, lengths: Tensor, queries: Tensor, packed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`Backend.loop_mlp_attention`'s step. `packed` is (1, A), the vector, or (3, A) with the gain and offset."""
        ...

    def attention_backward(
        self,
        keys: Tensor,
        values: Tensor,
        lengths: Tensor,
        queries: Tensor,
        packed: Tensor,
        weights: Tensor,
        dcontext: Tensor,
        dkeys: Tensor,
        totals: Tensor,
    ) -> Tensor:
        """For K = 1, the queries' gradient. Adds the keys' to `dkeys`, and `packed`'s to `totals` (B, 1 or 3, A)."""
        ...

    def cross_entropy(self, logits: Tensor, labels: Tensor, smoothing: float, with_gradient: bool) -> Tensor:
        """(N, 3): each row's share of `Loss`. With a gradient, that of `smoothed` overwrites the logits (N, V).

        A row whose label is negative gives zeros.
        """
        ...

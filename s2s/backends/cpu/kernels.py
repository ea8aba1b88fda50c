"""`Kernels` and `Matrix` on the C library."""

import functools
from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.backends.cpu.arena import empty
from s2s.backends.cpu.library import Library
from s2s.backends.fused.matrices import Matrix
from s2s.backends.protocols import State
from s2s.config.cells import CellKind

FP32, BF16, INT8 = 1, 2, 4  # values in a 32-bit word
# The cell kernel's numbers, as in cells.c. It also runs the decoder's tanh layer.
CELL_CODES = {"lstm": 0, "lnlstm": 1, "lnglstm": 2, "gru": 3, "lngru": 4, "lnggru": 5}
TANH_CODE = 6


def checked(x: Tensor) -> Tensor:
    """C would misread anything else."""
    assert x.dtype is torch.float32 and x.is_cpu, "the C kernels take fp32 tensors on the CPU"
    return x.contiguous()


class CpuKernels:
    name = "C"
    cell_kinds: Collection[str] = tuple(CELL_CODES)
    rows_per_total = 8  # CELL_ROWS in cells.c

    def __init__(self, library: Library) -> None:
        self.run = library

    def _cell(
        self, kind: CellKind, a: Tensor, b: Tensor, old: Tensor, mask: Tensor | None, *rest: Tensor | None
    ) -> None:
        count = 0 if rest[0] is None else rest[0].numel()
        self.run("cell", CELL_CODES[kind.name], *old.shape, count, checked(a), b, old, mask, *rest)

    def cell_forward(
        self, kind: CellKind, a: Tensor, b: Tensor, old: Tensor, mask: Tensor | None, norms: Tensor | None
    ) -> State:
        h = torch.empty_like(old)
        c = torch.empty_like(old) if kind.states == 2 else None
        self._cell(kind, a, b, old, mask, norms, h, c, *[None] * 6)
        return (h,) if c is None else (h, c)

    def cell_backward(
        self,
        kind: CellKind,
        a: Tensor,
        b: Tensor,
        old: Tensor,
        mask: Tensor | None,
        norms: Tensor | None,
        dh: Tensor,
        dc: Tensor | None,
        totals: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        da, dold = torch.empty_like(a), torch.empty_like(old)
        db = da if kind.sums_products else torch.empty_like(b)
        self._cell(kind, a, b, old, mask, norms, None, None, dh, dc, da, db, dold, totals)
        return da, db, dold

    def _attention(self, keys: Tensor, values: Tensor, lengths: Tensor, queries: Tensor, *rest: Tensor | None) -> None:
        assert lengths.dtype is torch.int64 and rest[0] is not None
        sentences, beam, _ = queries.shape
        sizes = sentences * beam, beam, *keys.shape[1:], values.shape[2], rest[0].shape[0] > 1
        self.run("attention", *sizes, keys, values, lengths, None, checked(queries), *rest)

    def attention_forward(
        self, keys: Tensor, values: Tensor, lengths: Tensor, queries: Tensor, packed: Tensor
    ) -> tuple[Tensor, Tensor]:
        sentences, beam, _ = queries.shape
        contexts, weights = empty(sentences, beam, values.shape[2]), empty(sentences, beam, keys.shape[1])
        self._attention(keys, values, lengths, queries, packed, weights, contexts, *[None] * 5)
        return contexts, weights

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
        dweights: Tensor | None = None,
    ) -> Tensor:
        dqueries = torch.empty_like(queries)
        gradients = dcontext, dqueries, dkeys, totals, dweights
        self._attention(keys, values, lengths, queries, packed, weights, None, *gradients)
        return dqueries

    def cross_entropy(self, logits: Tensor, labels: Tensor, smoothing: float, with_gradient: bool) -> Tensor:
        assert labels.dtype is torch.int64 and labels.max() < logits.shape[1]
        shares = empty(len(logits), 3)
        self.run("cross_entropy", checked(logits), *logits.shape, labels.contiguous(), smoothing, with_gradient, shares)
        return shares


class CpuMatrix(Matrix):
    """Packs its weight at the first product in each direction. `kind` INT8 is for `times` alone."""

    ROWS, MAX_ROWS = 96, 1024  # `gradient` packs at most so many at once, which stay in the cache

    def __init__(self, weight: Tensor, library: Library, kind: int) -> None:
        super().__init__(weight if weight.stride(1) == 1 else weight.contiguous())
        assert weight.dtype is torch.float32 and weight.is_cpu
        self.run, self.kind = library, kind
        self.scales: Tensor | None = None

    def _pack(self, lines: Tensor, kind: int) -> Tensor:
        """Each row of `lines` becomes a column of the product."""
        columns, depth = lines.shape
        packed = empty(columns + -columns % self.run.width, -(-depth // kind))
        self.run("pack", kind, lines, columns, depth, *lines.stride(), packed)
        return packed

    @functools.cached_property
    def words(self) -> Tensor:
        """The weight row by row, as fp32 or int8, each filled up to a multiple of 16 words."""
        outputs, inputs = self.weight.shape
        if self.kind != INT8:
            return F.pad(self.weight, (0, -inputs % 16)) if inputs % 16 else self.weight.contiguous()
        scales = self.weight.abs().amax(1, keepdim=True).clamp_(min=1e-30) / 127
        values = F.pad((self.weight / scales).round_().to(torch.int8), (0, -inputs % 64))
        offsets = 128 * values.sum(1, dtype=torch.int32)
        self.scales = F.pad(torch.stack([scales[:, 0].view(torch.int32), offsets]), (0, -outputs % self.run.width))
        return values.view(torch.int32)

    def listing(self, bias: Tensor, lists: Tensor) -> tuple[int | Tensor | None, ...]:
        """The arguments of `listed_logits` that stay the same from step to step."""
        words = self.words
        scales, offsets = (None, None) if self.scales is None else self.scales
        sizes = INT8 if self.kind == INT8 else FP32, self.weight.shape[1], words.shape[1], lists.shape[1]
        return *sizes, words, scales, bias, offsets, lists

    def listed(self, bias: Tensor, lists: Tensor, x: Tensor, owners: Tensor) -> Tensor:
        """A step of `Backend.loop_shortlists`."""
        out = empty(x.shape[0], lists.shape[1])
        self.run("listed_logits", x.shape[0], checked(x), owners.long().contiguous(), out, *self.listing(bias, lists))
        return out

    @functools.cached_property
    def forth(self) -> Tensor:
        if self.kind == INT8:
            return self._pack(self.words[:, : -(-self.weight.shape[1] // 4)], FP32)
        return self._pack(self.weight, self.kind)

    @functools.cached_property
    def backwards(self) -> Tensor:
        return self._pack(self.weight.t(), self.kind)

    def release(self) -> None:
        for name in ("forth", "backwards"):
            vars(self).pop(name, None)

    def _multiply(self, a: Tensor, packed: Tensor, addend: Tensor | None, out: Tensor, sums: Tensor | None) -> Tensor:
        (rows, depth), columns = a.shape, out.shape[1]
        step = columns if addend is not None and addend.dim() == 2 else 0
        self.run(
            "multiply", self.kind, rows, columns, depth, a, *a.stride(), packed, self.scales, addend, step, out, sums
        )
        return out

    def times(self, x: Tensor, addend: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        outputs, inputs = self.weight.shape
        assert x.shape[1] == inputs
        out = empty(x.shape[0], outputs) if out is None else out
        return self._multiply(checked(x), self.forth, None if addend is None else addend.contiguous(), out, None)

    def back(self, grad: Tensor, out: Tensor | None = None) -> Tensor:
        out = empty(grad.shape[0], self.weight.shape[1]) if out is None else out
        return self._multiply(checked(grad), self.backwards, None, out, None)

    def gradient(self, grad: Tensor, x: Tensor, total: Tensor | None, dbias: Tensor | None) -> Tensor:
        out = empty(*self.weight.shape) if total is None else total
        for start in range(0, len(x), self.MAX_ROWS):
            part = slice(start, start + self.MAX_ROWS)
            packed = self._pack(checked(x[part]).t(), self.kind)
            total = self._multiply(checked(grad[part]).t(), packed, total, out, dbias)
        return out

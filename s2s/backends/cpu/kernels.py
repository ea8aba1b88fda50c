"""Implementations of `Kernels` and `Matrix` that call the C library."""

import functools
from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.backends.cpu.library import PANEL, Library
from s2s.backends.cpu.memory import empty
from s2s.backends.fused.matrices import Matrix
from s2s.backends.int8 import as_int8
from s2s.backends.protocols import State
from s2s.config.cells import CellKind

FP32, BF16, INT8 = 1, 2, 4  # values in a 32-bit word
# The codes for the kinds of cell, as in cells.c. The cell kernel also runs the decoder's tanh layer.
CELL_CODES = {"lstm": 0, "lnlstm": 1, "lnglstm": 2, "gru": 3, "lngru": 4, "lnggru": 5}
TANH_CODE = 6


def checked(x: Tensor) -> Tensor:
    """Returns `x` as a contiguous tensor, and asserts that it is fp32 on the CPU. C would misread anything else."""
    assert x.dtype is torch.float32 and x.is_cpu, "the C kernels take fp32 tensors on the CPU"
    return x.contiguous()


class CpuKernels:
    name = "C"
    cell_kinds: Collection[str] = tuple(CELL_CODES)
    rows_per_total = 8  # CELL_ROWS in cells.c

    def __init__(self, library: Library) -> None:
        self.run = library

    def _cell(self, kind: CellKind, a: Tensor, old: Tensor, norms: Tensor | None, **rest: Tensor | None) -> None:
        sizes = {"rows": len(old), "size": old.shape[1], "norm_count": 0 if norms is None else norms.numel()}
        self.run("cell", kind=CELL_CODES[kind.name], **sizes, a=checked(a), old=old, norms=norms, **rest)

    def cell_forward(
        self, kind: CellKind, a: Tensor, b: Tensor, old: Tensor, mask: Tensor | None, norms: Tensor | None
    ) -> State:
        h = torch.empty_like(old)
        c = torch.empty_like(old) if kind.states == 2 else None
        self._cell(kind, a, old, norms, b=b, mask=mask, h=h, c=c)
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
        self._cell(kind, a, old, norms, b=b, mask=mask, dh=dh, dc=dc, da=da, db=db, dold=dold, totals=totals)
        return da, db, dold

    def _attention(
        self, keys: Tensor, values: Tensor, lengths: Tensor, queries: Tensor, packed: Tensor, **rest: Tensor | None
    ) -> None:
        assert lengths.dtype is torch.int64
        (sentences, beam, size), (_, positions, width) = queries.shape, values.shape
        sizes = {"rows": sentences * beam, "beam": beam, "positions": positions, "size": size, "width": width}
        given = {"keys": keys, "values": values, "lengths": lengths, "queries": checked(queries), "packed": packed}
        self.run("attention", **sizes, normed=len(packed) > 1, **given, **rest)

    def attention_forward(
        self, keys: Tensor, values: Tensor, lengths: Tensor, queries: Tensor, packed: Tensor
    ) -> tuple[Tensor, Tensor]:
        sentences, beam, _ = queries.shape
        contexts, weights = empty(sentences, beam, values.shape[2]), empty(sentences, beam, keys.shape[1])
        self._attention(keys, values, lengths, queries, packed, weights=weights, contexts=contexts)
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
        gradients = {"dcontexts": dcontext, "dweights": dweights, "dqueries": dqueries, "dkeys": dkeys}
        self._attention(keys, values, lengths, queries, packed, weights=weights, totals=totals, **gradients)
        return dqueries

    def cross_entropy(self, logits: Tensor, labels: Tensor, smoothing: float, with_gradient: bool) -> Tensor:
        assert labels.dtype is torch.int64 and labels.max() < logits.shape[1]
        shares, contiguous = empty(len(logits), 3), checked(logits)
        given = {"logits": contiguous, "labels": labels.contiguous(), "shares": shares}
        settings = {"smoothing": smoothing, "scale": 1, "with_gradient": with_gradient}
        self.run("cross_entropy", rows=len(logits), size=logits.shape[1], **given, **settings)
        if with_gradient and contiguous is not logits:
            logits.copy_(contiguous)
        return shares


class CpuMatrix(Matrix):
    """A matrix that packs its weight at the first product in each direction. The kind INT8 supports only `times`."""

    ROWS = 96

    def __init__(self, weight: Tensor, library: Library, kind: int) -> None:
        super().__init__(weight if weight.stride(1) == 1 else weight.contiguous())
        assert weight.dtype is torch.float32 and weight.is_cpu
        self.run, self.kind = library, kind
        self.scales: Tensor | None = None

    def _pack(self, lines: Tensor, kind: int) -> Tensor:
        """Packs a matrix for the `multiply` kernel. Each row of `lines` gives one column of the product."""
        columns, depth = lines.shape
        packed = empty(columns + -columns % PANEL, -(-depth // kind))
        steps = {"column_step": lines.stride(0), "depth_step": lines.stride(1)}
        self.run("pack", kind=kind, columns=columns, depth=depth, lines=lines, **steps, to=packed)
        return packed

    @functools.cached_property
    def words(self) -> Tensor:
        """Returns the weight's rows as fp32 or int8, each padded to a multiple of 16 32-bit words."""
        outputs, inputs = self.weight.shape
        if self.kind != INT8:
            return F.pad(self.weight, (0, -inputs % 16)) if inputs % 16 else self.weight.contiguous()
        values, scales = as_int8(self.weight)
        values = F.pad(values, (0, -inputs % 64))
        offsets = 128 * values.sum(1, dtype=torch.int32)
        self.scales = F.pad(torch.stack([scales[:, 0].view(torch.int32), offsets]), (0, -outputs % PANEL))
        return values.view(torch.int32)

    def listing(self) -> tuple[dict[str, int], dict[str, Tensor]]:
        """Returns the sizes and tensors for the `listed_logits` kernel that depend only on the weight."""
        words, kind = self.words, INT8 if self.kind == INT8 else FP32
        rounding = {} if self.scales is None else {"scales": self.scales[0], "offsets": self.scales[1]}
        return {"kind": kind, "size": self.weight.shape[1], "words": words.shape[1]}, {"weights": words, **rounding}

    def listed(self, bias: Tensor, lists: Tensor, x: Tensor, owners: Tensor) -> Tensor:
        """Computes the logits of each row's shortlist, as one step of `Backend.loop_shortlists`."""
        out, (sizes, fixed) = empty(x.shape[0], lists.shape[1]), self.listing()
        given = {"x": checked(x), "bias": bias, "lists": lists, "owners": owners.long().contiguous(), "logits": out}
        self.run("listed_logits", rows=len(x), width=lists.shape[1], **sizes, **fixed, **given)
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

    def _multiply(self, a: Tensor, packed: Tensor, addend: Tensor | None, out: Tensor) -> Tensor:
        (rows, depth), columns = a.shape, out.shape[1]
        sizes = {"rows": rows, "columns": columns, "depth": depth, "a_step": depth, "depth_step": 1, "c_step": columns}
        sizes["addend_step"] = columns if addend is not None and addend.dim() == 2 else 0
        self.run("multiply", kind=self.kind, **sizes, a=a, b=packed, scales=self.scales, addend=addend, c=out)
        return out

    def times(self, x: Tensor, addend: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        outputs, inputs = self.weight.shape
        assert x.shape[1] == inputs
        out = empty(x.shape[0], outputs) if out is None else out
        return self._multiply(checked(x), self.forth, None if addend is None else addend.contiguous(), out)

    def back(self, grad: Tensor, out: Tensor | None = None) -> Tensor:
        out = empty(grad.shape[0], self.weight.shape[1]) if out is None else out
        return self._multiply(checked(grad), self.backwards, None, out)

    def gradient(self, grad: Tensor, x: Tensor, total: Tensor | None, dbias: Tensor | None) -> Tensor:
        outputs, inputs = self.weight.shape
        out = empty(outputs, inputs) if total is None else total
        sizes = {"rows": len(x), "outputs": outputs, "inputs": inputs}
        steps = {"grad_step": outputs, "x_step": inputs, "dweight_step": inputs}
        given = {"grad": checked(grad), "x": checked(x), "dweight": out, "dbias": dbias}
        self.run("weight_gradient", kind=self.kind, **sizes, **steps, **given, fresh=total is None)
        return out

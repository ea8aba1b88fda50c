"""`Kernels` in Triton. Importing this package needs Triton.

A model's sizes are compiled into the kernels. The numbers of rows, hypotheses and source positions are not,
so batches of every shape share one compilation. There is no tuning, no atomic operation and no wait for the
device: a call gives the same bits every time, and can be captured in a graph.
"""

from collections.abc import Collection
from typing import Any

import torch
import triton
from torch import Tensor

from s2s.backends.cuda.triton_kernels import attention, cells, loss
from s2s.backends.protocols import State
from s2s.config.cells import CellKind


def _block(size: int, most: int) -> int:
    return min(1 << (size - 1).bit_length(), most)


def warp_count(elements: int, each_thread: int) -> int:
    return min(max(elements // (32 * each_thread), 1), 8)


def cell_constants(kind: CellKind) -> dict[str, Any]:
    has_inner_norm = kind.norm == "gate" or (kind.norm == "whole" and kind.family == "lstm")
    return {"GATES": kind.gates, "NORM": kind.norm, "INNER": has_inner_norm}


class TritonKernels:
    """The kernels' launchers. For an absent operand, a kernel gets a flag and a dummy tensor that it does not touch."""

    name = "Triton"
    cell_kinds: Collection[str] = ("lstm", "lnlstm", "lnglstm", "gru", "lngru", "lnggru")
    rows_per_total = 1

    # The maximum elements in a block, which has to fit in registers. Longer rows are read in several blocks.
    CELL_UNITS = 1024
    ATTENTION_UNITS = 512
    ATTENTION_BLOCK = 4096
    LOSS_BLOCK = 4096

    def launch(self, kernel: triton.JITFunction, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        """Launches a kernel on the device of its first argument, which is a tensor or a tuple that begins with one."""
        first = arguments[0][0] if isinstance(arguments[0], tuple) else arguments[0]
        with torch.cuda.device_of(first):  # Triton launches on the current device, wherever the tensors are
            kernel[grid](*arguments, **constants)

    def _launch_cell(
        self,
        kernel: triton.JITFunction,
        kind: CellKind,
        inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
        others: list[Tensor | None],
        **flags: bool,
    ) -> None:
        old, mask, norms = inputs[2:]
        block = _block(old.shape[1], self.CELL_UNITS)
        self.launch(
            kernel,
            (len(old),),
            *(old if tensor is None else tensor for tensor in (*inputs, *others)),
            **flags,
            **cell_constants(kind),
            MASKED=mask is not None,
            P=0 if norms is None else len(norms),
            H=old.shape[1],
            BLOCK=block,
            num_warps=warp_count(block, 2),
        )

    def cell_forward(
        self, kind: CellKind, a: Tensor, b: Tensor, old: Tensor, mask: Tensor | None, norms: Tensor | None
    ) -> State:
        h = torch.empty_like(old)
        c = torch.empty_like(old) if kind.states == 2 else None
        self._launch_cell(cells.forward, kind, (a, b, old, mask, norms), [h, c])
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
        assert (norms is None) == (totals is None)
        same_grad = kind.sums_products and a.dtype == b.dtype
        da, dold = torch.empty_like(a), torch.empty_like(old)
        db = da if same_grad else torch.empty_like(b)
        inputs, others = (a, b, old, mask, norms), [dh, dc, totals, da, db, dold]
        self._launch_cell(cells.backward, kind, inputs, others, WITH_DC=dc is not None, WITH_DB=not same_grad)
        return da, db, dold

    def _attention_constants(self, keys: Tensor, values: Tensor, packed: Tensor) -> dict[str, int]:
        size, hidden = keys.shape[2], values.shape[2]
        units = _block(max(size, hidden), self.ATTENTION_UNITS)
        span = min(self.ATTENTION_BLOCK // units, 32)
        warps = warp_count(units * span, 16)
        return {"NORM": len(packed) == 3, "A": size, "H": hidden, "UNITS": units, "SPAN": span, "num_warps": warps}

    def attention_forward(
        self, keys: Tensor, values: Tensor, lengths: Tensor, queries: Tensor, packed: Tensor
    ) -> tuple[Tensor, Tensor]:
        (sentences, positions, hidden), beam = values.shape, queries.shape[1]
        contexts, weights = packed.new_empty(sentences, beam, hidden), packed.new_empty(sentences, beam, positions)
        arguments = keys, values, lengths, queries, packed, contexts, weights, positions, beam
        self.launch(
            attention.forward, (sentences * beam,), *arguments, **self._attention_constants(keys, values, packed)
        )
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
        (sentences, positions, _), constants = keys.shape, self._attention_constants(keys, values, packed)
        dqueries = torch.empty_like(queries)
        scratch = packed.new_empty(sentences, 5 if constants["NORM"] else 1, positions)
        given = keys, values, lengths, queries, packed, weights, dcontext, weights if dweights is None else dweights
        arguments = *given, dkeys, totals, dqueries, scratch, positions
        self.launch(attention.backward, (sentences,), *arguments, WITH_DWEIGHTS=dweights is not None, **constants)
        return dqueries

    def cross_entropy(self, logits: Tensor, labels: Tensor, smoothing: float, with_gradient: bool) -> Tensor:
        rows, size = logits.shape
        shares, block = logits.new_empty(rows, 3, dtype=torch.float32), _block(size, self.LOSS_BLOCK)
        spread = smoothing / (size - 1)
        constants = {"WITH_GRADIENT": with_gradient, "V": size, "BLOCK": block, "num_warps": warp_count(block, 16)}
        arguments = logits, labels, shares, 1 - smoothing - spread, spread
        self.launch(loss.cross_entropy, (rows,), *arguments, STRIDE=logits.stride(0), **constants)
        return shares

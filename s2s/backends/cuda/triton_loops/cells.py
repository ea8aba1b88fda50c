"""The gated cells of a loop: their kernels, and their states."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from s2s.backends.cuda.triton_kernels import cell_constants, warp_count
from s2s.backends.cuda.triton_kernels.blocks import block_norm_backward, load, normalize, tanh
from s2s.backends.cuda.triton_kernels.gates import (
    add_outer_sums,
    gates_backward,
    inner_norm,
    inner_value,
    outer_backward,
    outer_norms,
    read_block,
    tanh_backward,
)
from s2s.backends.cuda.triton_loops.pointwise import Copy, given
from s2s.backends.cuda.triton_loops.products import product
from s2s.backends.cuda.triton_loops.rows import gather, own_row, spread
from s2s.backends.cuda.triton_loops.slots import Index, KernelValue, Slot, Timeline, view
from s2s.backends.cuda.triton_loops.tape import LoopTape
from s2s.backends.protocols import CellWeights, LayerMasks, State


@triton.jit
def _start(
    inputs: tl.tuple,
    GATES: tl.constexpr,
    NORM: tl.constexpr,
    INNER: tl.constexpr,
    MASKED: tl.constexpr,
    P: tl.constexpr,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """Returns the row, its outer and inner norms, and its `inner_value`. `vectors` is two biases and P norm weights."""
    a, b, old, mask, vectors = inputs
    biases = own_row(vectors)
    norms = biases + 2 * GATES * H
    row = own_row(a), own_row(b), own_row(old), own_row(mask), biases, biases + GATES * H
    outer = outer_norms(row, norms, GATES, NORM, H, BLOCK)
    inner = inner_norm(row, outer, norms + (P - 2 * H), GATES, NORM, MASKED, INNER, H, BLOCK)
    return row, outer, inner, inner_value(row, outer, 0, GATES, NORM, MASKED, H, BLOCK)


@triton.jit
def forward(
    a: tl.tuple,
    b: tl.tuple,
    old: tl.tuple,
    mask: tl.tuple,
    vectors: tl.tuple,
    outlets: tl.tuple,
    c: tl.tuple,
    GATES: tl.constexpr,
    NORM: tl.constexpr,
    INNER: tl.constexpr,
    MASKED: tl.constexpr,
    P: tl.constexpr,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    unit = tl.arange(0, BLOCK)
    _row, _outer, inner, block = _start((a, b, old, mask, vectors), GATES, NORM, INNER, MASKED, P, H, BLOCK)
    value, before, factors = block
    activated = tanh(normalize(value, inner, unit, unit < H, H) if INNER else value)
    if GATES == 4:
        tl.store(own_row(c) + unit, value, unit < H)
        h = factors[3] * activated
    else:
        h = factors[1] * before + (1 - factors[1]) * activated
    spread(outlets, h, unit, unit < H)


@triton.jit
def backward(
    a: tl.tuple,
    b: tl.tuple,
    old: tl.tuple,
    mask: tl.tuple,
    vectors: tl.tuple,
    outlets: tl.tuple,
    dc: tl.tuple,
    da: tl.tuple,
    db: tl.tuple,
    dold: tl.tuple,
    shares: tl.tuple,
    GATES: tl.constexpr,
    NORM: tl.constexpr,
    INNER: tl.constexpr,
    MASKED: tl.constexpr,
    P: tl.constexpr,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Computes one row's gradients. `shares` gets this row's term of the norms' gradients."""
    unit, share = tl.arange(0, BLOCK), own_row(shares)
    dh = gather(outlets, unit, unit < H)
    row, outer, inner, block = _start((a, b, old, mask, vectors), GATES, NORM, INNER, MASKED, P, H, BLOCK)
    activated, dy = tanh_backward(dh, block, inner, unit, GATES, INNER, H)
    dvalue = dy
    if INNER:
        dvalue, dgain = block_norm_backward(dy, block[0], inner, unit, unit < H, H)
    if GATES == 4:
        dvalue += load(own_row(dc) + unit, unit < H)
    grads = gates_backward(dh, dvalue, activated, block, GATES)

    read, zeros = read_block(row, 0, GATES, H, BLOCK), tl.full((4,), 0.0, tl.float32)
    sums = (zeros, zeros), (zeros, zeros)
    if NORM != "none":
        sums = add_outer_sums(sums, grads, read, outer, NORM)
    a_grad, b_grad = outer_backward(sums, grads, read, outer, share, False, GATES, NORM, H)
    tl.store(own_row(da) + read[2], a_grad, read[3])
    tl.store(own_row(db) + read[2], b_grad, read[3])
    tl.store(own_row(dold) + unit, grads[2], unit < H)
    if INNER:
        tl.store(share + (P - 2 * H) + unit, dgain, unit < H)
        tl.store(share + (P - H) + unit, dy, unit < H)


def stacked_masks(masks: Sequence[Tensor | None]) -> Tensor | None:
    """Stacks the layers' masks, which are all present or all None. A mask that all steps share gets one tick."""
    present = [mask for mask in masks if mask is not None]
    if not present:
        return None
    assert len(present) == len(masks)
    stack = present[0][None] if len(present) == 1 else torch.stack(present)
    if stack.shape[-1] == 1:  # Triton makes a constant of a stride of 1, and 3.6 takes none in nested tuples
        stack = torch.cat([stack, stack], -1)[..., :1]
    return stack[:, None] if stack.dim() == 3 else stack


def _vectors(cell: CellWeights) -> list[Tensor]:
    return [cell.input_bias, cell.recurrent_bias, *(part for norm in cell.norms for part in norm)]


class Cells:
    """Layers of one kind and size, with their states.

    The caller records the products. Entry 2g of `mapped` is for layer g's input, and entry 2g + 1 for its state,
    whose operand is `recurrent`. Without a `start` for each layer, the states begin at zero.
    """

    def __init__(
        self,
        tape: LoopTape,
        cells: Sequence[CellWeights],
        masks: Sequence[LayerMasks],
        recurrent: Slot,
        start: Sequence[State] = (),
    ) -> None:
        self.kernels = tape.kernels
        self.timeline: Timeline = tape.timeline
        self.kind = cells[0].kind
        self.projections = [cell.projection for cell in cells if cell.projection is not None]
        count, width = len(cells), len(cells[0].input_bias)
        self.mapped = tape.slot(width, 2 * count)
        self.old = tape.slot(width // self.kind.gates, count, wide=True)  # an LSTM's c, or a GRU's h

        vectors = [vector for cell in cells for vector in _vectors(cell)]
        self.vectors = torch.cat([vector.detach().flatten() for vector in vectors]).view(count, -1)
        self.norm_shapes = [vector.shape for vector in _vectors(cells[0])[2:]]
        self.norm_size = self.vectors.shape[1] - 2 * width
        self.shares = tape.gradient_slot(self.norm_size, count) if self.norm_size else None
        tape.takes(vectors, self._gradients)

        candidates = stacked_masks([mask.candidates for mask in masks])
        self.candidates = None if candidates is None else tape.timeline.by_tick(candidates)
        state_mask = stacked_masks([mask.state for mask in masks])
        readers = [[recurrent.masked(state_mask)]]  # the slots that read each part of the state
        if self.kind.family == "lstm":
            readers.append([self.old])
        else:
            readers[0].append(self.old.masked(state_mask))
        self.h_readers = readers[0]
        tape.carry([recurrent, self.old], from_zero=not start)
        for part, slots in zip(zip(*start, strict=True), readers, strict=False):
            given(tape, torch.stack(part), (slice(None), 0)).readers += slots

    def record(self, tape: LoopTape, layers: slice = slice(None)) -> KernelValue:
        """Adds these layers' kernel to the step, and returns their output."""
        step = _Step(self, layers)
        tape.step.append(step)
        h = step.value
        if weights := self.projections[layers]:
            h.readers.append(operand := tape.slot(h.size, len(weights)))
            projected = Copy(tape, product(tape, operand, weights))
            tape.step.append(projected)
            h = projected.value
        h.readers += [slot[layers, 1:] for slot in self.h_readers]
        return h

    def _gradients(self) -> Sequence[Tensor]:
        def total(shares: Tensor) -> Tensor:
            return self.timeline.by_step(shares).sum((1, 2), dtype=torch.float32)

        # Autograd copies a gradient that it is given twice, but only if that is the same object.
        dinput_bias = total(self.mapped.grad[0::2]).unbind()
        totals = [dinput_bias, dinput_bias if self.kind.sums_products else total(self.mapped.grad[1::2]).unbind()]
        if self.shares:
            norms = total(self.shares.grad).split([shape.numel() for shape in self.norm_shapes], 1)
            totals += [norm.unflatten(1, shape).unbind() for norm, shape in zip(norms, self.norm_shapes, strict=True)]
        return [grad for cell_grads in zip(*totals, strict=True) for grad in cell_grads]


class _Step:
    """The launches of a cell's kernels. For an absent operand, a kernel gets a dummy that it does not touch."""

    def __init__(self, cells: Cells, layers: slice) -> None:
        self.kernels = cells.kernels
        self.a = cells.mapped[0::2][layers]
        self.b = cells.mapped[1::2][layers]
        self.old = cells.old[layers]
        self.new = self.old[:, 1:]
        self.mask = None if cells.candidates is None else cells.candidates[layers]
        self.shares = cells.shares[layers] if cells.shares else self.a
        self.vectors = cells.vectors[layers, None, None].expand(-1, *self.a.data.shape[1:3], -1)
        self.value = KernelValue(size := self.old.size)
        block = triton.next_power_of_2(size)
        self.constants = cell_constants(cells.kind) | {"MASKED": self.mask is not None, "P": cells.norm_size}
        self.constants |= {"H": size, "BLOCK": block, "num_warps": warp_count(block, 2)}

    def _launch(self, kernel: triton.JITFunction, at: Index, *others: Any) -> None:
        old = self.old.at(at)
        mask = old if self.mask is None else view(self.mask[at])
        inputs = self.a.at(at), self.b.at(at), old, mask, view(self.vectors[at])
        groups, rows, _ = old[0].shape
        self.kernels.launch(kernel, (rows, groups), *inputs, *others, **self.constants)

    def forward(self, at: Index) -> None:
        self._launch(forward, at, self.value.outlets(at, False), self.new.at(at))

    def backward(self, at: Index) -> None:
        grads = (slot.at(at, True) for slot in (self.new, self.a, self.b, self.old, self.shares))
        self._launch(backward, at, self.value.outlets(at, True), *grads)

"""Kernels that write rows to their readers: a loop's inputs, a projection's result, and the decoder's tanh layer."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from s2s.backends.cuda.triton_kernels import TritonKernels, warp_count
from s2s.backends.cuda.triton_kernels.blocks import block_norm, block_norm_backward, load, normalize, tanh
from s2s.backends.cuda.triton_loops.rows import gather, own_row, spread
from s2s.backends.cuda.triton_loops.slots import Index, KernelValue, Slot, View, view
from s2s.backends.cuda.triton_loops.tape import LoopTape
from s2s.backends.protocols import Norm


@triton.jit
def copy_forward(x: tl.tuple, outlets: tl.tuple, N: tl.constexpr, BLOCK: tl.constexpr) -> None:
    unit = tl.arange(0, BLOCK)
    spread(outlets, load(own_row(x) + unit, unit < N), unit, unit < N)


@triton.jit
def copy_backward(dx: tl.tuple, outlets: tl.tuple, N: tl.constexpr, BLOCK: tl.constexpr) -> None:
    unit = tl.arange(0, BLOCK)
    tl.store(own_row(dx) + unit, gather(outlets, unit, unit < N), unit < N)


@triton.jit
def _tanh_of(x: tl.tuple, vectors: tl.tensor, unit: tl.tensor, NORM: tl.constexpr, N: tl.constexpr) -> tl.tuple:
    """Returns the output, the norm's input, and the norm. `vectors` has the bias, and with NORM the gain and offset."""
    mapped = load(own_row(x) + unit, unit < N) + load(vectors + unit, unit < N)
    norm = block_norm(vectors + N, mapped, unit < N, N)
    return tanh(normalize(mapped, norm, unit, unit < N, N) if NORM else mapped), mapped, norm


@triton.jit
def tanh_forward(
    x: tl.tuple, vectors: tl.tensor, outlets: tl.tuple, NORM: tl.constexpr, N: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    unit = tl.arange(0, BLOCK)
    spread(outlets, _tanh_of(x, vectors, unit, NORM, N)[0], unit, unit < N)


@triton.jit
def tanh_backward(
    x: tl.tuple,
    vectors: tl.tensor,
    outlets: tl.tuple,
    shares: tl.tuple,
    NORM: tl.constexpr,
    N: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Writes this row's term of the gradient of `vectors` to `shares`. The bias's part is also the gradient of x."""
    unit, share = tl.arange(0, BLOCK), own_row(shares)
    output, mapped, norm = _tanh_of(x, vectors, unit, NORM, N)
    grad = gather(outlets, unit, unit < N) * (1 - output * output)
    if NORM:
        tl.store(share + 2 * N + unit, grad, unit < N)
        grad, dgain = block_norm_backward(grad, mapped, norm, unit, unit < N, N)
        tl.store(share + N + unit, dgain, unit < N)
    tl.store(share + unit, grad, unit < N)


def _launch(kernels: TritonKernels, kernel: triton.JITFunction, rows: View, *others: Any, **constants: Any) -> None:
    groups, count, size = rows[0].shape
    block = triton.next_power_of_2(size)
    kernels.launch(
        kernel, (count, groups), rows, *others, **constants, N=size, BLOCK=block, num_warps=warp_count(block, 4)
    )


def given(tape: LoopTape, x: Tensor, at: Index) -> KernelValue:
    """Registers an input of the loop. One launch writes it to its readers' slots at `at`, a part of the same shape."""
    kernels, rows, value = tape.kernels, x.detach().contiguous(), KernelValue(x.shape[-1])
    shape, device = x.shape, x.device

    def gradients() -> Sequence[Tensor]:
        grad = torch.empty(shape, dtype=torch.float32, device=device)
        _launch(kernels, copy_backward, view(grad), value.outlets(at, True))
        return [grad]

    tape.ahead.append(lambda: _launch(kernels, copy_forward, view(rows), value.outlets(at, False)))
    tape.takes([x], gradients)
    return value


class Copy:
    """An operation that turns a product's result into a `KernelValue`."""

    def __init__(self, tape: LoopTape, x: Slot) -> None:
        self.kernels = tape.kernels
        self.x = x
        self.value = KernelValue(x.size)

    def forward(self, at: Index) -> None:
        _launch(self.kernels, copy_forward, self.x.at(at), self.value.outlets(at, False))

    def backward(self, at: Index) -> None:
        _launch(self.kernels, copy_backward, self.x.at(at, True), self.value.outlets(at, True))


class Tanh:
    """An operation that computes tanh(norm(x + bias)), where a product writes the slot `x`."""

    def __init__(self, tape: LoopTape, bias: Tensor, norm: Norm | None) -> None:
        size, vectors = len(bias), torch.cat([bias, *norm]) if norm else bias
        self.kernels = tape.kernels
        self.timeline = tape.timeline
        self.has_norm = norm is not None
        self.vectors = vectors.detach()
        self.shares = shares = tape.gradient_slot(len(vectors))
        self.x = Slot(tape.slot(size).data, lambda: shares.grad[..., :size])
        self.value = KernelValue(size)
        tape.takes([vectors], self._gradients)

    def forward(self, at: Index) -> None:
        _launch(
            self.kernels, tanh_forward, self.x.at(at), self.vectors, self.value.outlets(at, False), NORM=self.has_norm
        )

    def backward(self, at: Index) -> None:
        arguments = self.x.at(at), self.vectors, self.value.outlets(at, True), self.shares.at(at, True)
        _launch(self.kernels, tanh_backward, *arguments, NORM=self.has_norm)

    def _gradients(self) -> Sequence[Tensor]:
        return [self.timeline.by_step(self.shares.grad).sum((0, 1, 2), dtype=torch.float32)]

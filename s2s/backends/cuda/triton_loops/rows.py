"""What the loops' kernels share. A program takes one row of one group, as one block."""

import triton
import triton.language as tl

from s2s.backends.cuda.triton_kernels.blocks import load


@triton.jit
def own_row(view: tl.tuple) -> tl.tensor:
    """Returns the address of this program's row in a `View`."""
    return view[0] + tl.program_id(1).to(tl.int64) * view[1] + tl.program_id(0).to(tl.int64) * view[2]


@triton.jit
def _masked(x: tl.tensor, reader: tl.tuple, unit: tl.tensor, inside: tl.tensor) -> tl.tensor:
    if len(reader) > 1:
        x *= load(own_row(reader[1]) + unit, inside)
    return x


@triton.jit
def _write(readers: tl.tuple, x: tl.tensor, unit: tl.tensor, inside: tl.tensor) -> None:
    for k in tl.static_range(len(readers)):
        tl.store(own_row(readers[k][0]) + unit, _masked(x, readers[k], unit, inside), inside)


@triton.jit
def _sum(readers: tl.tuple, unit: tl.tensor, inside: tl.tensor) -> tl.tensor:
    total = tl.full(unit.shape, 0.0, tl.float32)
    for k in tl.static_range(len(readers)):
        total += _masked(load(own_row(readers[k][0]) + unit, inside), readers[k], unit, inside)
    return total


@triton.jit
def spread(outlets: tl.tuple, x: tl.tensor, unit: tl.tensor, inside: tl.tensor) -> None:
    """Writes a `KernelValue` to its readers."""
    _write(outlets[0], x, unit, inside)
    if len(outlets) > 1:
        _write(outlets[2], x + load(own_row(outlets[1]) + unit, inside), unit, inside)


@triton.jit
def gather(outlets: tl.tuple, unit: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Returns a `KernelValue`'s gradient, the sum of its readers' gradients. Also writes its addend's gradient."""
    grad = _sum(outlets[0], unit, inside)
    if len(outlets) > 1:
        total_grad = _sum(outlets[2], unit, inside)
        tl.store(own_row(outlets[1]) + unit, total_grad, inside)
        grad += total_grad
    return grad


@triton.jit
def clear(rows: tl.tuple, others: tl.tuple, N: tl.constexpr, OTHER_N: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """Zeroes two views, which may be the same."""
    unit = tl.arange(0, BLOCK)
    tl.store(own_row(rows) + unit, 0.0, unit < N)
    tl.store(own_row(others) + unit, 0.0, unit < OTHER_N)

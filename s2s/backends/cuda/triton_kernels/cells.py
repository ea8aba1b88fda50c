"""The LSTM and GRU cells' pointwise part. One program takes one row. gates.py defines the terms.

A norm needs sums over the whole row, so each one costs a pass, which recomputes everything before it.
Only the last pass stores anything, so where a row is one block the compiler merges the passes into one.
"""

import triton
import triton.language as tl

from s2s.backends.cuda.triton_kernels.blocks import add_sums, add_to, load, normalize, normalize_backward, tanh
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


@triton.jit
def forward(
    a: tl.tensor,
    b: tl.tensor,
    old: tl.tensor,
    mask: tl.tensor,
    norms: tl.tensor,
    h: tl.tensor,
    c: tl.tensor,
    GATES: tl.constexpr,
    NORM: tl.constexpr,
    MASKED: tl.constexpr,
    INNER: tl.constexpr,
    P: tl.constexpr,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Computes one row's new state. P is the length of `norms`, which with INNER ends in the inner value's norm."""
    first = tl.program_id(0).to(tl.int64) * H
    row = a + first * GATES, b + first * GATES, old + first, mask + first
    outer = outer_norms(row, norms, GATES, NORM, H, BLOCK)
    inner = inner_norm(row, outer, norms + (P - 2 * H), GATES, NORM, MASKED, INNER, H, BLOCK)
    for start in range(0, H, BLOCK):
        unit = start + tl.arange(0, BLOCK)
        value, before, factors = inner_value(row, outer, start, GATES, NORM, MASKED, H, BLOCK)
        activated = tanh(normalize(value, inner, unit, unit < H, H) if INNER else value)
        if GATES == 4:
            tl.store(h + first + unit, factors[3] * activated, unit < H)
            tl.store(c + first + unit, value, unit < H)
        else:
            tl.store(h + first + unit, factors[1] * before + (1 - factors[1]) * activated, unit < H)


@triton.jit
def backward(
    a: tl.tensor,
    b: tl.tensor,
    old: tl.tensor,
    mask: tl.tensor,
    norms: tl.tensor,
    dh: tl.tensor,
    dc: tl.tensor,
    totals: tl.tensor,
    da: tl.tensor,
    db: tl.tensor,
    dold: tl.tensor,
    WITH_DC: tl.constexpr,
    WITH_DB: tl.constexpr,
    GATES: tl.constexpr,
    NORM: tl.constexpr,
    MASKED: tl.constexpr,
    INNER: tl.constexpr,
    P: tl.constexpr,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64)
    first, totals = index * H, totals + index * P
    row = a + first * GATES, b + first * GATES, old + first, mask + first
    outer = outer_norms(row, norms, GATES, NORM, H, BLOCK)
    inner = inner_norm(row, outer, norms + (P - 2 * H), GATES, NORM, MASKED, INNER, H, BLOCK)

    zero, zeros = tl.full((), 0.0, tl.float32), tl.full((4,), 0.0, tl.float32)
    inner_sums, outer_sums = (zero, zero), ((zeros, zeros), (zeros, zeros))
    if INNER:
        for start in range(0, H, BLOCK):
            unit = start + tl.arange(0, BLOCK)
            block = inner_value(row, outer, start, GATES, NORM, MASKED, H, BLOCK)
            dy = tanh_backward(load(dh + first + unit, unit < H), block, inner, unit, GATES, INNER, H)[1]
            inner_sums = add_sums(inner_sums, dy, block[0], inner, unit, unit < H)

    # With outer norms, a pass for their sums comes before the one that stores.
    for storing in tl.static_range(1 if NORM == "none" else 0, 2):
        for start in range(0, H, BLOCK):
            unit, read = start + tl.arange(0, BLOCK), read_block(row, start, GATES, H, BLOCK)
            block = inner_value(row, outer, start, GATES, NORM, MASKED, H, BLOCK)
            dnew = load(dh + first + unit, unit < H)
            activated, dy = tanh_backward(dnew, block, inner, unit, GATES, INNER, H)
            dvalue = dy
            if INNER:
                dvalue, dgain = normalize_backward(dy, block[0], inner, inner_sums, unit, unit < H, H)
            if WITH_DC:
                dvalue += load(dc + first + unit, unit < H)
            grads = gates_backward(dnew, dvalue, activated, block, GATES)
            if storing:
                a_grad, b_grad = outer_backward(outer_sums, grads, read, outer, totals, True, GATES, NORM, H)
                if INNER:
                    add_to(totals + (P - 2 * H) + unit, dgain, unit < H)
                    add_to(totals + (P - H) + unit, dy, unit < H)
                tl.store(dold + first + unit, grads[2], unit < H)
                tl.store(da + first * GATES + read[2], a_grad, read[3])
                if WITH_DB:
                    tl.store(db + first * GATES + read[2], b_grad, read[3])
            else:
                outer_sums = add_outer_sums(outer_sums, grads, read, outer, NORM)

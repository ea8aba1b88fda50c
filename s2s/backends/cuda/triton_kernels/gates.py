"""The LSTM's and the GRU's equations, for a block of one row.

GATES is 4 for an LSTM and 3 for a GRU. NORM is "none", "whole" (a and b each have a norm) or "gate" (each
gate has one). A block of a or b is (BLOCK, 4), with a column for each gate. The inner value is the input
of the cell's last tanh: an LSTM's new c, or a GRU's candidate. It may have a norm of its own.

A `row` has the addresses of a, b, the old state and the mask. The biases of a and b follow, unless already added.
"""

import triton
import triton.language as tl

from s2s.backends.cuda.triton_kernels.blocks import (
    add_moments,
    add_sums,
    load,
    make_norm,
    normalize,
    normalize_backward,
    put,
    tanh,
)


@triton.jit
def read_block(row: tl.tuple, start: tl.tensor, GATES: tl.constexpr, H: tl.constexpr, BLOCK: tl.constexpr) -> tl.tuple:
    """Returns a block of a and of b, its offsets, its bounds mask, and a mask of the gates whose input is a + b."""
    unit, gate = start + tl.arange(0, BLOCK)[:, None], tl.arange(0, 4)[None, :]
    at, inside = gate * H + unit, (unit < H) & (gate < GATES)
    summed = inside & (gate < (4 if GATES == 4 else 2))
    a, b = load(row[0] + at, inside), load(row[1] + at, inside)
    if len(row) > 4:
        a += load(row[4] + at, inside)
        b += load(row[5] + at, inside)
    return a, b, at, inside, summed


@triton.jit
def _columns(block: tl.tensor) -> tl.tuple:
    even, odd = tl.split(tl.reshape(block, (block.shape[0], 2, 2)))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def _from_columns(first: tl.tensor, second: tl.tensor, third: tl.tensor, fourth: tl.tensor) -> tl.tensor:
    return tl.reshape(tl.join(tl.join(first, third), tl.join(second, fourth)), (first.shape[0], 4))


@triton.jit
def _pooled(moments: tl.tuple, GATES: tl.constexpr, H: tl.constexpr) -> tl.tuple:
    """Combines the moments of each gate into those of all gates together."""
    means, squares = moments
    mean = tl.sum(means) / GATES
    return mean, tl.sum(tl.where(tl.arange(0, 4) < GATES, squares + H * (means - mean) * (means - mean), 0.0))


@triton.jit
def outer_norms(
    row: tl.tuple, norms: tl.tensor, GATES: tl.constexpr, NORM: tl.constexpr, H: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tuple:
    """Returns the norms of a and of b or, unless NORM is "whole", the norm of their sum twice."""
    zeros = tl.full((4,), 0.0, tl.float32)
    first, second = (zeros, zeros), (zeros, zeros)
    if NORM != "none":
        for start in range(0, H, BLOCK):
            a, b, _at, inside, summed = read_block(row, start, GATES, H, BLOCK)
            if NORM == "whole":
                first, second = add_moments(first, a, inside, start, H), add_moments(second, b, inside, start, H)
            else:
                first = add_moments(first, a + b, summed, start, H)
    if NORM == "whole":
        a_norm = make_norm(norms, _pooled(first, GATES, H), GATES * H)
        b_norm = make_norm(norms + 2 * GATES * H, _pooled(second, GATES, H), GATES * H)
    else:
        a_norm = make_norm(norms, first, H)
        b_norm = a_norm
    return a_norm, b_norm


@triton.jit
def inner_value(
    row: tl.tuple,
    outer: tl.tuple,
    start: tl.tensor,
    GATES: tl.constexpr,
    NORM: tl.constexpr,
    MASKED: tl.constexpr,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """Returns a block of the inner value, of the old state, and of the factors in the cell's equations."""
    a, b, at, inside, summed = read_block(row, start, GATES, H, BLOCK)
    if NORM == "whole":
        a, b = normalize(a, outer[0], at, inside, GATES * H), normalize(b, outer[1], at, inside, GATES * H)
    gates = a + b
    if NORM == "gate":
        gates = normalize(gates, outer[0], at, summed, (4 if GATES == 4 else 2) * H)
    unit = start + tl.arange(0, BLOCK)
    old = load(row[2] + unit, unit < H)
    if GATES == 4:
        i, f, g, o = _columns(gates)
        i, f, g, o = tl.sigmoid(i), tl.sigmoid(f), tanh(g), tl.sigmoid(o)
        kept = load(row[3] + unit, unit < H) if MASKED else tl.full((BLOCK,), 1.0, tl.float32)
        value, factors = f * old + i * (g * kept), (i, f, g, o, kept)
    else:
        both, b_n = _columns(tl.sigmoid(gates)), _columns(b)[2]
        value = _columns(a)[2] + both[0] * b_n
        factors = both[0], both[1], b_n  # type: ignore[assignment]
    return value, old, factors


@triton.jit
def inner_norm(
    row: tl.tuple,
    outer: tl.tuple,
    weights: tl.tensor,
    GATES: tl.constexpr,
    NORM: tl.constexpr,
    MASKED: tl.constexpr,
    INNER: tl.constexpr,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    zero = tl.full((), 0.0, tl.float32)
    moments = zero, zero
    if INNER:
        for start in range(0, H, BLOCK):
            value = inner_value(row, outer, start, GATES, NORM, MASKED, H, BLOCK)[0]
            moments = add_moments(moments, value, start + tl.arange(0, BLOCK) < H, start, H)
    return make_norm(weights, moments, H)


@triton.jit
def tanh_backward(
    dh: tl.tensor,
    block: tl.tuple,
    inner: tl.tuple,
    unit: tl.tensor,
    GATES: tl.constexpr,
    INNER: tl.constexpr,
    H: tl.constexpr,
) -> tl.tuple:
    """Returns the output of the cell's last tanh, and the gradient of its input."""
    value, _old, factors = block
    activated = tanh(normalize(value, inner, unit, unit < H, H) if INNER else value)
    gate = factors[3] if GATES == 4 else 1 - factors[1]
    return activated, dh * gate * (1 - activated * activated)


@triton.jit
def gates_backward(
    dh: tl.tensor, dvalue: tl.tensor, activated: tl.tensor, block: tl.tuple, GATES: tl.constexpr
) -> tl.tuple:
    """Returns the gradients of a and b, taken after any norms, and the gradient of the old state."""
    _value, old, factors = block
    if GATES == 4:
        i, f, g, o, kept = factors
        di, df = dvalue * (g * kept) * (i * (1 - i)), dvalue * old * (f * (1 - f))
        da = _from_columns(di, df, dvalue * i * kept * (1 - g * g), dh * activated * (o * (1 - o)))
        db, dold = da, dvalue * f
    else:
        r, z, b_n = factors
        dr, dz = dvalue * b_n * (r * (1 - r)), dh * (old - activated) * (z * (1 - z))
        da, db, dold = _from_columns(dr, dz, dvalue, dvalue), _from_columns(dr, dz, dvalue * r, dvalue), dh * z
    return da, db, dold


@triton.jit
def add_outer_sums(sums: tl.tuple, grads: tl.tuple, read: tl.tuple, outer: tl.tuple, NORM: tl.constexpr) -> tl.tuple:
    a, b, at, inside, summed = read
    if NORM == "whole":
        a_sums = add_sums(sums[0], grads[0], a, outer[0], at, inside)
        b_sums = add_sums(sums[1], grads[1], b, outer[1], at, inside)
    else:
        a_sums, b_sums = add_sums(sums[0], grads[0], a + b, outer[0], at, summed), sums[1]
    return a_sums, b_sums


@triton.jit
def outer_backward(
    sums: tl.tuple,
    grads: tl.tuple,
    read: tl.tuple,
    outer: tl.tuple,
    totals: tl.tensor,
    ADD: tl.constexpr,
    GATES: tl.constexpr,
    NORM: tl.constexpr,
    H: tl.constexpr,
) -> tl.tuple:
    """Backpropagates the gradients of a and b through the outer norms. The norms' own gradients go to `totals`."""
    a, b, at, inside, summed = read
    da, db = grads[0], grads[1]
    if NORM == "whole":
        a_sums, b_sums = (tl.sum(sums[0][0]), tl.sum(sums[0][1])), (tl.sum(sums[1][0]), tl.sum(sums[1][1]))
        da, da_gain = normalize_backward(grads[0], a, outer[0], a_sums, at, inside, GATES * H)
        db, db_gain = normalize_backward(grads[1], b, outer[1], b_sums, at, inside, GATES * H)
        put(totals + at, da_gain, inside, ADD)
        put(totals + GATES * H + at, grads[0], inside, ADD)
        put(totals + 2 * GATES * H + at, db_gain, inside, ADD)
        put(totals + 3 * GATES * H + at, grads[1], inside, ADD)
    elif NORM == "gate":
        dsum, dgain = normalize_backward(da, a + b, outer[0], sums[0], at, summed, H)
        put(totals + at, dgain, summed, ADD)
        put(totals + (4 if GATES == 4 else 2) * H + at, da, summed, ADD)
        da, db = tl.where(summed, dsum, da), tl.where(summed, dsum, db)
    return da, db

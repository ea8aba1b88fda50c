"""One step of MLP attention. One program takes one query, and never reads its source's padding.

A block is (UNITS, SPAN): some of the A or H units, at SPAN source positions. `packed` holds the vector,
then with NORM the gain and the offset. The loops over positions are `while` loops because their bound is
not a constant, which some versions of Triton's interpreter cannot take in a `range`.
"""

import triton
import triton.language as tl

from s2s.backends.cuda.triton_kernels.blocks import (
    add_moments,
    add_sums,
    add_to,
    load,
    make_norm,
    normalize,
    normalize_backward,
    tanh,
)


@triton.jit
def _hidden(
    keys: tl.tensor, query: tl.tensor, unit: tl.tensor, at: tl.tensor, real: tl.tensor, A: tl.constexpr
) -> tl.tensor:
    return load(keys + at[None, :] * A + unit, (unit < A) & real[None, :]) + load(query + unit, unit < A)


@triton.jit
def _norm(
    keys: tl.tensor,
    query: tl.tensor,
    packed: tl.tensor,
    at: tl.tensor,
    real: tl.tensor,
    A: tl.constexpr,
    UNITS: tl.constexpr,
) -> tl.tuple:
    zeros = tl.full(at.shape, 0.0, tl.float32)
    moments = zeros, zeros
    for start in range(0, A, UNITS):
        unit = start + tl.arange(0, UNITS)[:, None]
        moments = add_moments(moments, _hidden(keys, query, unit, at, real, A), unit < A, start, A)
    return make_norm(packed + A, moments, A)


@triton.jit
def _softmax(scores: tl.tensor, top: tl.tensor, length: tl.tensor, S: tl.tensor, SPAN: tl.constexpr) -> None:
    """Takes the softmax of the scores in place. It needs barriers because one thread may read what another writes."""
    span, first = tl.arange(0, SPAN), tl.full((), 0, tl.int64)
    total = tl.full((SPAN,), 0.0, tl.float32)
    tl.debug_barrier()
    while first < length:
        total += tl.exp(tl.load(scores + first + span, first + span < length, float("-inf")) - top)
        first += SPAN
    divisor, first = tl.sum(total), tl.full((), 0, tl.int64)
    tl.debug_barrier()
    while first < S:
        at = first + span
        tl.store(scores + at, tl.exp(tl.load(scores + at, at < length, float("-inf")) - top) / divisor, at < S)
        first += SPAN
    tl.debug_barrier()


@triton.jit(do_not_specialize=["S", "K"], do_not_specialize_on_alignment=["lengths"])
def forward(
    keys: tl.tensor,
    values: tl.tensor,
    lengths: tl.tensor,
    queries: tl.tensor,
    packed: tl.tensor,
    contexts: tl.tensor,
    weights: tl.tensor,
    S: tl.int64,
    K: tl.int64,
    NORM: tl.constexpr,
    A: tl.constexpr,
    H: tl.constexpr,
    UNITS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64)
    sentence = index // K
    keys, values, length = keys + sentence * S * A, values + sentence * S * H, tl.load(lengths + sentence)
    query, weights, length = queries + index * A, weights + index * S, tl.minimum(length, S)

    first, top = tl.full((), 0, tl.int64), tl.full((SPAN,), float("-inf"), tl.float32)
    while first < length:
        at = first + tl.arange(0, SPAN)
        real, scores = at < length, tl.full((SPAN,), 0.0, tl.float32)
        if NORM:
            norm = _norm(keys, query, packed, at, real, A, UNITS)
        for start in range(0, A, UNITS):
            unit = start + tl.arange(0, UNITS)[:, None]
            hidden = _hidden(keys, query, unit, at, real, A)
            activated = tanh(normalize(hidden, norm, unit, unit < A, A) if NORM else hidden)
            scores += tl.sum(activated * load(packed + unit, unit < A), 0)
        tl.store(weights + at, scores, real)
        top = tl.maximum(top, tl.where(real, scores, float("-inf")))
        first += SPAN
    _softmax(weights, tl.max(top), length, S, SPAN)

    for start in range(0, H, UNITS):
        units, position = start + tl.arange(0, UNITS), tl.full((), 0, tl.int64)
        context = tl.full((UNITS, SPAN), 0.0, tl.float32)
        while position < length:
            at = position + tl.arange(0, SPAN)[None, :]
            block = load(values + at * H + units[:, None], (units[:, None] < H) & (at < length))
            context += block * load(weights + at, at < length)
            position += SPAN
        tl.store(contexts + index * H + units, tl.sum(context, 1), units < H)


@triton.jit
def _reduce_over_units(
    given: tl.tuple,
    scratch: tl.tensor,
    length: tl.tensor,
    S: tl.tensor,
    WITH_DWEIGHTS: tl.constexpr,
    NORM: tl.constexpr,
    A: tl.constexpr,
    H: tl.constexpr,
    UNITS: tl.constexpr,
    SPAN: tl.constexpr,
) -> tl.tensor:
    """Writes each position's sums over units to `scratch`, and returns the attention-weighted mean of the first.

    The first is the attention weight's gradient. With NORM there follow the norm's mean and inverse deviation, and
    its backward's two sums as they would be if the score's gradient were 1.
    """
    keys, values, query, packed, weights, dcontext, extra_dweights = given
    first, zeros = tl.full((), 0, tl.int64), tl.full((SPAN,), 0.0, tl.float32)
    expected = zeros
    while first < length:
        at = first + tl.arange(0, SPAN)
        real = at < length
        dweights = load(extra_dweights + at, real) if WITH_DWEIGHTS else zeros
        for start in range(0, H, UNITS):
            unit = start + tl.arange(0, UNITS)[:, None]
            block = load(values + at[None, :] * H + unit, (unit < H) & real[None, :])
            dweights += tl.sum(block * load(dcontext + unit, unit < H), 0)
        tl.store(scratch + at, dweights, real)
        expected += tl.where(real, dweights * load(weights + at, real), 0.0)
        if NORM:
            norm, sums = _norm(keys, query, packed, at, real, A, UNITS), (zeros, zeros)
            for start in range(0, A, UNITS):
                unit = start + tl.arange(0, UNITS)[:, None]
                hidden = _hidden(keys, query, unit, at, real, A)
                activated = tanh(normalize(hidden, norm, unit, unit < A, A))
                dy = load(packed + unit, unit < A) * (1 - activated * activated)
                sums = add_sums(sums, dy, hidden, norm, unit, unit < A)
            tl.store(scratch + S + at, norm[1], real)
            tl.store(scratch + 2 * S + at, norm[2], real)
            tl.store(scratch + 3 * S + at, sums[0], real)
            tl.store(scratch + 4 * S + at, sums[1], real)
        first += SPAN
    tl.debug_barrier()
    return tl.sum(expected)


@triton.jit(do_not_specialize=["S"], do_not_specialize_on_alignment=["lengths"])
def backward(
    keys: tl.tensor,
    values: tl.tensor,
    lengths: tl.tensor,
    queries: tl.tensor,
    packed: tl.tensor,
    weights: tl.tensor,
    dcontexts: tl.tensor,
    dweights: tl.tensor,
    dkeys: tl.tensor,
    totals: tl.tensor,
    dqueries: tl.tensor,
    scratch: tl.tensor,
    S: tl.int64,
    WITH_DWEIGHTS: tl.constexpr,
    NORM: tl.constexpr,
    A: tl.constexpr,
    H: tl.constexpr,
    UNITS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Computes one sentence's gradients. `scratch` is (B, 5, S) with NORM, else (B, 1, S)."""
    index = tl.program_id(0).to(tl.int64)
    keys, dkeys, query, weights = keys + index * S * A, dkeys + index * S * A, queries + index * A, weights + index * S
    totals, scratch = totals + index * (3 if NORM else 1) * A, scratch + index * (5 if NORM else 1) * S
    length = tl.minimum(tl.load(lengths + index), S)
    given = keys, values + index * S * H, query, packed, weights, dcontexts + index * H, dweights + index * S
    expected = _reduce_over_units(given, scratch, length, S, WITH_DWEIGHTS, NORM, A, H, UNITS, SPAN)

    for start in range(0, A, UNITS):
        units, first = start + tl.arange(0, UNITS), tl.full((), 0, tl.int64)
        unit, zeros = units[:, None], tl.full((UNITS, SPAN), 0.0, tl.float32)
        dquery, dvector, dgain, doffset = zeros, zeros, zeros, zeros
        while first < length:
            at = first + tl.arange(0, SPAN)
            real = at < length
            dscores = load(weights + at, real) * (load(scratch + at, real) - expected)
            hidden = _hidden(keys, query, unit, at, real, A)
            if NORM:
                norm = packed + A, load(scratch + S + at, real), load(scratch + 2 * S + at, real)
            activated = tanh(normalize(hidden, norm, unit, unit < A, A) if NORM else hidden)
            dvector += dscores * activated
            dhidden = dscores * load(packed + unit, unit < A) * (1 - activated * activated)
            if NORM:
                doffset += dhidden
                sums = dscores * load(scratch + 3 * S + at, real), dscores * load(scratch + 4 * S + at, real)
                dhidden, share = normalize_backward(dhidden, hidden, norm, sums, unit, unit < A, A)
                dgain += share
            dquery += dhidden
            add_to(dkeys + at[None, :] * A + unit, dhidden, (unit < A) & real[None, :])
            first += SPAN
        tl.store(dqueries + index * A + units, tl.sum(dquery, 1), units < A)
        add_to(totals + units, tl.sum(dvector, 1), units < A)
        if NORM:
            add_to(totals + A + units, tl.sum(dgain, 1), units < A)
            add_to(totals + 2 * A + units, tl.sum(doffset, 1), units < A)

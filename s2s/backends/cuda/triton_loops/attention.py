"""MLP attention in a loop. A block is (UNITS, SPAN): all of the A or H units, at SPAN source positions.

`vectors` holds the score's vector, then with NORM the gain and the offset. The loops are `while` loops because
their bound is not a constant, which some versions of Triton's interpreter cannot take in a `range`.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from s2s.backends.cuda.triton_kernels import warp_count
from s2s.backends.cuda.triton_kernels.blocks import block_norm, block_norm_backward, load, normalize, tanh
from s2s.backends.cuda.triton_loops.products import wide_product
from s2s.backends.cuda.triton_loops.rows import gather, own_row, spread
from s2s.backends.cuda.triton_loops.slots import Index, KernelValue, Slot, view
from s2s.backends.cuda.triton_loops.tape import LoopTape
from s2s.backends.protocols import Norm, Sources

_BLOCK = 4096  # elements; it has to fit in registers
_WIDEST_SPAN = 16


@triton.jit
def _block(
    x: tl.tensor, at: tl.tensor, real: tl.tensor, S: tl.tensor, N: tl.constexpr, UNITS: tl.constexpr
) -> tl.tensor:
    """Loads a block of this program's sentence from the keys or the values (B, S, N)."""
    unit = tl.arange(0, UNITS)[:, None]
    return load(x + (tl.program_id(0).to(tl.int64) * S + at[None, :]) * N + unit, (unit < N) & real[None, :])


@triton.jit
def _tanh_of(hidden: tl.tensor, vectors: tl.tensor, unit: tl.tensor, NORM: tl.constexpr, A: tl.constexpr) -> tl.tuple:
    norm = block_norm(vectors + A, hidden, unit < A, A)
    return tanh(normalize(hidden, norm, unit, unit < A, A) if NORM else hidden), norm


@triton.jit
def _score_backward(
    dscore: tl.tensor, hidden: tl.tensor, vectors: tl.tensor, unit: tl.tensor, NORM: tl.constexpr, A: tl.constexpr
) -> tl.tuple:
    """Returns the gradient of key + query, and its terms of the gradients of the vector, the gain and the offset."""
    activated, norm = _tanh_of(hidden, vectors, unit, NORM, A)
    doffset = dscore * load(vectors + unit, unit < A) * (1 - activated * activated)
    dhidden, dgain = doffset, doffset
    if NORM:
        dhidden, dgain = block_norm_backward(doffset, hidden, norm, unit, unit < A, A)
    return dhidden, dscore * activated, dgain, doffset


@triton.jit(do_not_specialize=["S"], do_not_specialize_on_alignment=["lengths"])
def forward(
    queries: tl.tuple,
    keys: tl.tensor,
    values: tl.tensor,
    lengths: tl.tensor,
    vectors: tl.tensor,
    scores: tl.tuple,
    saved: tl.tuple,
    outlets: tl.tuple,
    S: tl.int64,
    NORM: tl.constexpr,
    A: tl.constexpr,
    H: tl.constexpr,
    A_UNITS: tl.constexpr,
    H_UNITS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Attends in one pass, with an online softmax. `saved` gets the context, then the log-sum-exp of the scores."""
    unit, length = tl.arange(0, A_UNITS)[:, None], tl.load(lengths + tl.program_id(0))
    query, vector = load(own_row(queries) + unit, unit < A), load(vectors + unit, unit < A)
    top, mass = tl.full((), float("-inf"), tl.float32), tl.full((), 0.0, tl.float32)
    first, context = tl.full((), 0, tl.int64), tl.full((H_UNITS,), 0.0, tl.float32)
    while first < S:
        at = first + tl.arange(0, SPAN)
        real = (at < length) & (at < S)
        activated = _tanh_of(_block(keys, at, real, S, A, A_UNITS) + query, vectors, unit, NORM, A)[0]
        score = tl.where(real, tl.sum(activated * vector, 0), float("-inf"))
        tl.store(own_row(scores) + at, score, at < S)
        higher = tl.maximum(top, tl.max(score))
        weight, shrink = tl.exp(score - higher), tl.exp(top - higher)
        context = context * shrink + tl.sum(_block(values, at, real, S, H, H_UNITS) * weight[None, :], 1)
        mass = mass * shrink + tl.sum(weight)
        top = higher
        first += SPAN
    context /= mass
    column = tl.arange(0, H_UNITS)
    tl.store(own_row(saved) + column, context, column < H)
    tl.store(own_row(saved) + H, top + tl.log(mass))
    spread(outlets, context, column, column < H)


@triton.jit(do_not_specialize=["S"], do_not_specialize_on_alignment=["lengths"])
def backward(
    queries: tl.tuple,
    keys: tl.tensor,
    values: tl.tensor,
    lengths: tl.tensor,
    vectors: tl.tensor,
    scores: tl.tuple,
    saved: tl.tuple,
    outlets: tl.tuple,
    extra_dscores: tl.tuple,
    dqueries: tl.tuple,
    dscores: tl.tuple,
    dcontexts: tl.tuple,
    weights: tl.tuple,
    S: tl.int64,
    NORM: tl.constexpr,
    A: tl.constexpr,
    H: tl.constexpr,
    A_UNITS: tl.constexpr,
    H_UNITS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Computes the query's gradient, the only one that the loop needs. The last three views are filled for later.

    `extra_dscores` is the gradient that reaches the scores other than through the context, or None.
    """
    column = tl.arange(0, H_UNITS)
    dcontext = gather(outlets, column, column < H)
    tl.store(own_row(dcontexts) + column, dcontext, column < H)
    expected = tl.sum(dcontext * load(own_row(saved) + column, column < H))
    log_mass = tl.load(own_row(saved) + H)

    units, length = tl.arange(0, A_UNITS), tl.load(lengths + tl.program_id(0))
    unit = units[:, None]
    query = load(own_row(queries) + unit, unit < A)
    first, dquery = tl.full((), 0, tl.int64), tl.full((A_UNITS,), 0.0, tl.float32)
    while first < S:
        at = first + tl.arange(0, SPAN)
        real = (at < length) & (at < S)
        weight = tl.exp(tl.load(own_row(scores) + at, real, float("-inf")) - log_mass)
        dscore = weight * (tl.sum(_block(values, at, real, S, H, H_UNITS) * dcontext[:, None], 0) - expected)
        if extra_dscores is not None:
            dscore += load(own_row(extra_dscores) + at, real)
        tl.store(own_row(weights) + at, weight, at < S)
        tl.store(own_row(dscores) + at, dscore, at < S)
        hidden = _block(keys, at, real, S, A, A_UNITS) + query
        dquery += tl.sum(_score_backward(dscore[None, :], hidden, vectors, unit, NORM, A)[0], 1)
        first += SPAN
    tl.store(own_row(dqueries) + units, dquery, units < A)


@triton.jit(do_not_specialize=["S", "T"])
def key_gradients(
    queries: tl.tuple,
    dscores: tl.tuple,
    keys: tl.tensor,
    vectors: tl.tensor,
    dkeys: tl.tensor,
    shares: tl.tensor,
    S: tl.int64,
    T: tl.int64,
    NORM: tl.constexpr,
    A: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Sums one source position's gradients over all steps, after the loop. The views are (T, B, n).

    `shares` gets that position's term of the gradient of `vectors`.
    """
    place, unit = tl.program_id(0).to(tl.int64), tl.arange(0, UNITS)
    query = queries[0] + place // S * queries[2] + unit
    dscore = dscores[0] + place // S * dscores[2] + place % S
    key, zeros = load(keys + place * A + unit, unit < A), tl.full((UNITS,), 0.0, tl.float32)
    dkey, dvector, dgain, doffset = zeros, zeros, zeros, zeros
    step = tl.full((), 0, tl.int64)
    while step < T:
        hidden = key + load(query + step * queries[1], unit < A)
        grads = _score_backward(tl.load(dscore + step * dscores[1]), hidden, vectors, unit, NORM, A)
        dkey += grads[0]
        dvector += grads[1]
        dgain += grads[2]
        doffset += grads[3]
        step += 1
    tl.store(dkeys + place * A + unit, dkey, unit < A)
    share = shares + place * (3 * A if NORM else A) + unit
    tl.store(share, dvector, unit < A)
    if NORM:
        tl.store(share + A, dgain, unit < A)
        tl.store(share + 2 * A, doffset, unit < A)


class LoopAttention:
    """Attention whose `value` is the context. `scores` are -inf at padding, and a loop result if `shows_scores`."""

    def __init__(
        self, tape: LoopTape, queries: Slot, sources: Sources, vector: Tensor, norm: Norm | None, shows_scores: bool
    ) -> None:
        (_, self.positions, size), hidden = sources.keys.shape, sources.values.shape[2]
        vectors = torch.cat([vector, *norm]) if norm else vector
        self.kernels = tape.kernels
        self.timeline = tape.timeline
        self.queries = queries
        self.keys = tape.rounded([sources.keys])[0]
        self.values = tape.rounded([sources.values])[0]
        self.lengths = sources.lengths.contiguous()
        self.vectors = vectors.detach()
        self.shows_scores = shows_scores
        self.scores = tape.slot(self.positions, wide=True)
        self.saved = tape.slot(hidden + 1, wide=True)
        self.dscores = tape.gradient_slot(self.positions, wide=True)
        self.dcontexts = tape.gradient_slot(hidden)
        self.weights = tape.gradient_slot(self.positions)
        self.value = KernelValue(hidden)
        self.constants = {"NORM": norm is not None, "A": size}
        tape.takes([sources.keys, vectors], self._key_gradients)
        tape.takes([sources.values], self._value_gradients)

    def _launch(self, kernel: triton.JITFunction, at: Index, *others: Any) -> None:
        memory = self.keys, self.values, self.lengths, self.vectors
        arguments = self.queries.at(at), *memory, self.scores.at(at), self.saved.at(at), *others, self.positions
        units = [triton.next_power_of_2(size) for size in (self.queries.size, self.value.size)]
        span = min(max(_BLOCK // max(units), 1), _WIDEST_SPAN)
        sizes = {"H": self.value.size, "A_UNITS": units[0], "H_UNITS": units[1], "SPAN": span}
        warps = warp_count(max(units) * span, 16)
        self.kernels.launch(kernel, (self.timeline.rows, 1), *arguments, **self.constants, **sizes, num_warps=warps)

    def forward(self, at: Index) -> None:
        self._launch(forward, at, self.value.outlets(at, False))

    def backward(self, at: Index) -> None:
        extra_dscores = self.scores.at(at, True) if self.shows_scores else None
        written = (slot.at(at, True) for slot in (self.queries, self.dscores, self.dcontexts, self.weights))
        self._launch(backward, at, self.value.outlets(at, True), extra_dscores, *written)

    def _all_steps(self, x: Tensor) -> Tensor:
        return self.timeline.by_step(x)[0]

    def _key_gradients(self) -> Sequence[Tensor]:
        places, units = self.timeline.rows * self.positions, triton.next_power_of_2(self.queries.size)
        dkeys, shares = self.vectors.new_empty(self.keys.shape), self.vectors.new_empty(places, len(self.vectors))
        views = view(self._all_steps(self.queries.data)), view(self._all_steps(self.dscores.grad))
        arguments = *views, self.keys, self.vectors, dkeys, shares, self.positions, self.timeline.steps
        sizes = {"UNITS": units, "num_warps": warp_count(units, 4)}
        self.kernels.launch(key_gradients, (places,), *arguments, **self.constants, **sizes)
        return dkeys, shares.sum(0)

    def _value_gradients(self) -> Sequence[Tensor]:
        weights, dcontexts = self._all_steps(self.weights.grad), self._all_steps(self.dcontexts.grad)
        return [wide_product(weights.permute(1, 2, 0), dcontexts.transpose(0, 1))]

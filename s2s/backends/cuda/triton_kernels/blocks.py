"""What the kernels share: activations, and layer norm over a row that is read block by block.

The functions reduce over the first axis, so a block is either (BLOCK,) of one row or (BLOCK, n) of n rows.
A norm is the triple of its weights' address, the row's mean and its inverse standard deviation.
"""

import triton
import triton.language as tl

from s2s.backends.reference import NORM_EPSILON

EPSILON = tl.constexpr(NORM_EPSILON)


@triton.jit
def load(pointers: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(pointers, inside, 0.0).to(tl.float32)


@triton.jit
def add_to(pointers: tl.tensor, share: tl.tensor, inside: tl.tensor) -> None:
    tl.store(pointers, tl.load(pointers, inside, 0.0) + share, inside)


@triton.jit
def put(pointers: tl.tensor, share: tl.tensor, inside: tl.tensor, ADD: tl.constexpr) -> None:
    if ADD:
        add_to(pointers, share, inside)
    else:
        tl.store(pointers, share, inside)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    return 2 / (1 + tl.exp(-2 * x)) - 1


@triton.jit
def add_moments(moments: tl.tuple, x: tl.tensor, inside: tl.tensor, start: tl.tensor, SIZE: tl.constexpr) -> tl.tuple:
    """Updates a running mean and sum of squared deviations with one more block (Chan et al., 1979)."""
    mean, squares = moments
    count = tl.minimum(SIZE - start, x.shape[0]).to(tl.float32)
    block_mean = tl.sum(tl.where(inside, x, 0.0), 0) / count
    deviations = tl.where(inside, x - block_mean, 0.0)
    shift = (block_mean - mean) * (count / (count + start))
    return mean + shift, squares + tl.sum(deviations * deviations, 0) + shift * start * (block_mean - mean)


@triton.jit
def make_norm(weights: tl.tensor, moments: tl.tuple, SIZE: tl.constexpr) -> tl.tuple:
    return weights, moments[0], tl.rsqrt(moments[1] / SIZE + EPSILON)


@triton.jit
def normalize(x: tl.tensor, norm: tl.tuple, at: tl.tensor, inside: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Applies layer norm to a block. The norm's offsets are stored WIDTH elements after its gains."""
    weights, mean, rstd = norm
    return (x - mean) * rstd * tl.load(weights + at, inside, 0.0) + tl.load(weights + WIDTH + at, inside, 0.0)


@triton.jit
def add_sums(sums: tl.tuple, dy: tl.tensor, x: tl.tensor, norm: tl.tuple, at: tl.tensor, inside: tl.tensor) -> tl.tuple:
    """Updates the two sums over a row that `normalize_backward` needs with one more block."""
    weights, mean, rstd = norm
    scaled = tl.where(inside, dy * tl.load(weights + at, inside, 0.0), 0.0)
    return sums[0] + tl.sum(scaled, 0), sums[1] + tl.sum(scaled * ((x - mean) * rstd), 0)


@triton.jit
def normalize_backward(
    dy: tl.tensor, x: tl.tensor, norm: tl.tuple, sums: tl.tuple, at: tl.tensor, inside: tl.tensor, SIZE: tl.constexpr
) -> tl.tuple:
    """Returns the gradient of x, and each element's term of the gain's gradient."""
    weights, mean, rstd = norm
    standard = (x - mean) * rstd
    dx = rstd * (dy * tl.load(weights + at, inside, 0.0) - sums[0] / SIZE - standard * (sums[1] / SIZE))
    return dx, dy * standard


@triton.jit
def block_norm(weights: tl.tensor, x: tl.tensor, inside: tl.tensor, SIZE: tl.constexpr) -> tl.tuple:
    """Returns the norm of a row that fits in one block."""
    mean = tl.sum(tl.where(inside, x, 0.0), 0) / SIZE
    deviations = tl.where(inside, x - mean, 0.0)
    return make_norm(weights, (mean, tl.sum(deviations * deviations, 0)), SIZE)


@triton.jit
def block_norm_backward(
    dy: tl.tensor, x: tl.tensor, norm: tl.tuple, at: tl.tensor, inside: tl.tensor, SIZE: tl.constexpr
) -> tl.tuple:
    sums = add_sums((0.0, 0.0), dy, x, norm, at, inside)
    return normalize_backward(dy, x, norm, sums, at, inside, SIZE)

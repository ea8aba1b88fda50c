"""The smoothed cross-entropy. One program takes one row of logits."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize_on_alignment=["labels"])
def cross_entropy(
    logits: tl.tensor,
    labels: tl.tensor,
    shares: tl.tensor,
    peak: tl.float32,
    spread: tl.float32,
    WITH_GRADIENT: tl.constexpr,
    V: tl.constexpr,
    STRIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Computes one row's loss. The target distribution gives every token `spread`, and the label `peak` on top."""
    index = tl.program_id(0).to(tl.int64)
    logits, shares, label = logits + index * STRIDE, shares + index * 3, tl.load(labels + index)
    real, block = label >= 0, tl.arange(0, BLOCK)

    tops = tl.full((BLOCK,), float("-inf"), tl.float32)
    for start in range(0, V, BLOCK):
        tops = tl.maximum(tops, tl.load(logits + start + block, start + block < V, float("-inf")).to(tl.float32))
    top = tl.max(tops)

    gold = tl.load(logits + label, real & (label < V), float("nan")).to(tl.float32) - top
    masses, sums = tl.full((BLOCK,), 0.0, tl.float32), tl.full((BLOCK,), 0.0, tl.float32)
    for start in range(0, V, BLOCK):
        inside = start + block < V
        shifted = tl.load(logits + start + block, inside, float("-inf")).to(tl.float32) - top
        masses += tl.exp(shifted)
        sums += tl.where(inside, shifted, 0.0)
    mass = tl.sum(masses)
    log_mass = tl.log(mass)
    nll = log_mass - gold
    tl.store(shares, tl.where(real, peak * nll + spread * (V * log_mass - tl.sum(sums)), 0.0))
    tl.store(shares + 1, tl.where(real, nll, 0.0))
    # The test of `mass` catches a NaN, which the maximum ignores.
    tl.store(shares + 2, tl.where(real & (gold >= 0) & (mass > 0), 1.0, 0.0))

    if WITH_GRADIENT:
        tl.debug_barrier()  # every thread has read the label's logit before one overwrites it
        for start in range(0, V, BLOCK):
            at = start + block
            probs = tl.exp(tl.load(logits + at, at < V, 0.0).to(tl.float32) - top) / mass
            tl.store(logits + at, tl.where(real, probs - spread - tl.where(at == label, peak, 0.0), 0.0), at < V)

"""`Update` for Adam over flat buffers, in one pass over the weights. Importing this module needs Triton."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from s2s.backends.cuda.triton_kernels import TritonKernels
from s2s.training.optim.flat import FlatOptimizer
from s2s.training.progress import Tally
from s2s.training.update import Update

_BLOCK = 2048

UPDATES, SKIPPED, SMOOTHED, NLL, CORRECT, TOKENS, STREAK, NORM = (
    tl.constexpr(Tally._fields.index(name))
    for name in ("updates", "skipped", "smoothed", "nll", "correct", "tokens", "streak", "norm")
)


@dataclass(frozen=True)
class _Rule:
    """What is compiled into `adam`, for one buffer."""

    beta1: float
    beta2: float
    epsilon: float
    limit: float  # of each element of the gradient, unless it is 0
    decay: float  # that goes into the gradient
    shrinks: bool  # AdamW's decay acts on the weights
    averages: bool


@triton.jit(do_not_specialize_on_alignment=["tokens"])
def decide(
    squares: tl.tensor,
    sums: tl.tensor,
    tokens: tl.tensor,
    rate: tl.tensor,
    settings: tl.tensor,
    count: tl.tensor,
    tally: tl.tensor,
    factors: tl.tensor,
    CLIPS_NORM: tl.constexpr,
) -> None:
    """One program, in double precision. It advances the count and the tally, and leaves `factors` for `adam`."""
    log_beta1, log_beta2 = tl.load(settings), tl.load(settings + 1)
    threshold, decoupled_decay, least_share = tl.load(settings + 2), tl.load(settings + 3), tl.load(settings + 4)
    smoothed, nll, correct = tl.load(sums), tl.load(sums + 1), tl.load(sums + 2)
    norm = tl.sqrt((tl.load(squares) + tl.load(squares + 1)).to(tl.float64))
    finite = tl.abs(norm + smoothed + nll) < float("inf")

    field = tl.arange(0, 8)
    before, t, updates = tl.load(tally + field), tl.load(count) + 1, tl.load(tally + UPDATES)
    applied = before + tl.where(field == UPDATES, 1.0, 0.0) + tl.where(field == TOKENS, tl.load(tokens), 0.0)
    applied += tl.where(field == SMOOTHED, smoothed, 0.0) + tl.where(field == NLL, nll, 0.0)
    applied += tl.where(field == CORRECT, correct, 0.0)
    applied = tl.where(field == NORM, norm, tl.where(field == STREAK, 0.0, applied))
    dropped = before + tl.where((field == SKIPPED) | (field == STREAK), 1.0, 0.0)

    tl.store(factors, tl.where(finite, 1.0, 0.0))
    tl.store(factors + 1, tl.maximum(norm / threshold, 1.0) if CLIPS_NORM else 1.0)
    tl.store(factors + 2, 1 - tl.load(rate) * decoupled_decay)
    tl.store(factors + 3, tl.load(rate) * tl.sqrt(1 - tl.exp(t * log_beta2)) / (1 - tl.exp(t * log_beta1)))
    tl.store(factors + 4, tl.maximum(9 / (10 + updates), least_share))
    tl.debug_barrier()  # every thread has read what is now overwritten
    tl.store(tally + field, tl.where(finite, applied, dropped))
    tl.store(count, t, finite)


@triton.jit
def _adam_block(tensors: tl.tuple, factors: tl.tensor, at: tl.tensor, inside: tl.tensor, RULE: tl.constexpr) -> None:
    weights, grads, means, squares, average = tensors
    weight, grad = tl.load(weights + at, inside), tl.load(grads + at, inside) / tl.load(factors + 1)
    if RULE.limit != 0:
        grad = tl.minimum(tl.maximum(grad, -RULE.limit), RULE.limit)
    if RULE.decay != 0:
        grad += RULE.decay * weight
    if RULE.shrinks:
        weight *= tl.load(factors + 2)
    mean = RULE.beta1 * tl.load(means + at, inside) + (1 - RULE.beta1) * grad
    square = RULE.beta2 * tl.load(squares + at, inside) + (1 - RULE.beta2) * grad * grad
    weight -= tl.load(factors + 3) * mean / (tl.sqrt_rn(square) + RULE.epsilon)
    tl.store(weights + at, weight, inside)
    tl.store(means + at, mean, inside)
    tl.store(squares + at, square, inside)
    if RULE.averages:
        before = tl.load(average + at, inside)
        tl.store(average + at, before + tl.load(factors + 4) * (weight - before), inside)


@triton.jit(do_not_specialize=["size"])
def adam(tensors: tl.tuple, factors: tl.tensor, size: tl.int64, RULE: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """Only the last block has a mask, which would keep the others from loading whole vectors."""
    start = tl.program_id(0).to(tl.int64) * BLOCK
    at = start + tl.arange(0, BLOCK)
    if tl.load(factors) != 0:
        if start + BLOCK <= size:
            _adam_block(tensors, factors, at, None, RULE)
        else:
            _adam_block(tensors, factors, at, at < size, RULE)


class TritonUpdate(Update):
    optimizer: FlatOptimizer

    def __init__(self, optimizer: FlatOptimizer, average: Mapping[str, Tensor], kernels: TritonKernels) -> None:
        super().__init__(optimizer, average)
        config = optimizer.config
        self.kernels = kernels
        betas = optimizer.settings["beta1"], optimizer.settings["beta2"]
        log_betas = [math.log(beta) if beta else -math.inf for beta in betas]
        others = config.gradient_clipping_threshold, config.weight_decay, 1 - config.weight_average_decay
        self.settings = self.tally.new_tensor([*log_betas, *others])
        self.squares = self.tally.new_zeros(2, dtype=torch.float32)  # of each buffer of gradients
        self.factors = self.tally.new_zeros(5, dtype=torch.float32)

    @torch.no_grad()
    def __call__(self, sums: Tensor, tokens: Tensor | int, rate: Tensor) -> None:
        optimizer, launch = self.optimizer, self.kernels.launch
        config, settings, gradients = optimizer.config, optimizer.settings, optimizer.gradients.buffers
        for grads, out in zip(gradients.values(), self.squares, strict=False):
            torch.dot(grads, grads, out=out)
        assert isinstance(tokens, Tensor)
        state = optimizer.count, self.tally, self.factors
        clips_norm = optimizer.clipping == "norm"
        launch(
            decide, (1,), self.squares, sums, tokens, rate, self.settings, *state, CLIPS_NORM=clips_norm, num_warps=1
        )
        for name, weights in optimizer.weights.items():
            tensors = weights, gradients[name], *optimizer.slots[name], self.average.get(name, weights)
            rule = _Rule(
                settings["beta1"],
                settings["beta2"],
                settings["epsilon"],
                limit=config.gradient_clipping_threshold if optimizer.clipping == "abs" else 0.0,
                decay=optimizer.decay_in_gradient(name),
                shrinks=config.optimizer == "adamw" and name in optimizer.decayed,
                averages=name in self.average,
            )
            launch(
                adam, (triton.cdiv(len(weights), _BLOCK),), tensors, self.factors, len(weights), RULE=rule, BLOCK=_BLOCK
            )

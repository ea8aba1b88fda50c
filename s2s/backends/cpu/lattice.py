"""`Backend.lattice` on the C kernel. Most points lie on no likely path, and the backward pass leaves those out."""

from typing import Any

import torch
from torch import Tensor

from s2s.backends.cpu.kernels import checked
from s2s.backends.cpu.library import Library
from s2s.backends.fused.matrices import Matrix
from s2s.backends.lattice import INSERT, Lattice

_CHUNK = 2**19  # floats of the points that are worked on at once, which then stay in the cache


class LatticeLoss(torch.autograd.Function):
    """Gradients are made in the forward pass, while each chunk's probabilities are at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        source: Tensor,
        target: Tensor,
        weight: Tensor,
        bias: Tensor,
        training: bool,
        matrix: Matrix,
        run: Library,
        lattice: Lattice,
    ) -> tuple[Tensor, Tensor]:
        source, target = checked(source), checked(target)
        (pairs, positions, width), steps = source.shape, target.shape[1]
        integers = [part.long().contiguous() for part in lattice]
        assert lattice.lengths.max() <= positions and lattice.steps.max() <= steps and lattice.labels.min() >= 0
        logprobs, nll = source.new_zeros(pairs, steps), source.new_zeros(pairs)
        training = training and any(ctx.needs_input_grad)
        gradients = [torch.zeros_like(part) for part in (source, target, weight, bias)] if training else []
        count = max(1, _CHUNK // (steps * positions * (width + len(weight))))
        for rows in (slice(start, start + count) for start in range(0, pairs, count)):
            hidden = (source[rows, None] + target[rows, :, None]).relu_().view(-1, width)
            logits = checked(matrix.times(hidden, bias))
            visits = hidden.new_zeros(len(hidden)) if training else None
            sizes = len(nll[rows]), steps, positions, (len(weight) - INSERT) // 2
            run("lattice", logits, *sizes, *(part[rows] for part in integers), logprobs[rows], nll[rows], visits)
            if visits is None or not len(points := visits.nonzero()[:, 0]):
                continue
            dsource, dtarget, dweight, dbias = gradients
            dlogits, hidden = logits.index_select(0, points), hidden.index_select(0, points)
            matrix.gradient(dlogits, hidden, dweight, dbias)
            dhidden = matrix.back(dlogits).mul_(hidden.sign())
            of_target = points // positions
            dtarget[rows].view(-1, width).index_add_(0, of_target, dhidden)
            dsource[rows].view(-1, width).index_add_(0, of_target // steps * positions + points % positions, dhidden)
        ctx.mark_non_differentiable(logprobs)
        ctx.save_for_backward(*gradients)
        return nll.sum(), logprobs

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(saved * grad for saved in ctx.saved_tensors), None, None, None, None

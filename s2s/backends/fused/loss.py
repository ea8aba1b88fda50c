"""The output layer and its loss in chunks of tokens, so that tokens x vocabulary never exists whole."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from s2s.backends.fused.matrices import Matrix

CPU_CHUNK = 2**21  # logits in a chunk
GPU_CHUNK = 2**26
MIN_ROWS = 128  # thinner products are slow


def chunk_rows(weight: Tensor) -> int:
    return max(MIN_ROWS, (CPU_CHUNK if weight.is_cpu else GPU_CHUNK) // len(weight))


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float, with_gradient: bool) -> Tensor:
    """`Kernels.cross_entropy` in torch's operators."""
    size, real, label = logits.shape[1], labels[:, None] >= 0, labels[:, None].clamp(min=0)
    spread = smoothing / (size - 1)
    peak = 1 - smoothing - spread  # what the label gets on top of every token's share
    probs = logits if logits.dtype in (torch.float32, torch.float64) else logits.float()
    gold, top, total = probs.gather(1, label), probs.amax(1, keepdim=True), probs.sum(1, keepdim=True)
    torch.softmax(probs, 1, out=probs)
    # The largest probability is at least 1 / V, so this log-sum-exp is safe where log p(label) is not.
    log_total = top - probs.amax(1, keepdim=True).log()
    nll = log_total - gold
    if with_gradient:
        probs.sub_(spread).scatter_add_(1, label, torch.full_like(gold, -peak))
        torch.mul(probs, real, out=logits)
    return torch.cat([peak * nll + spread * (size * log_total - total), nll, gold >= top], 1) * real


class ChunkedLoss(torch.autograd.Function):
    """Gradients are made in the forward pass, while each chunk's probabilities are at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        labels: Tensor,
        smoothing: float,
        training: bool,
        matrix: Matrix,
        by_row: Callable[[Tensor, Tensor, float, bool], Tensor],
    ) -> tuple[Tensor, Tensor, Tensor]:
        tokens = len(hidden)
        wanted = [training and needed for needed in ctx.needs_input_grad[:3]]
        dhidden = hidden.new_empty(hidden.shape) if wanted[0] else None
        dweight = None
        dbias = torch.zeros_like(bias) if wanted[2] else None
        chunks = -(-tokens // chunk_rows(weight))
        rows = -(-tokens // chunks)
        narrow = matrix.narrow and not hidden.is_cpu
        buffer, shares = hidden.new_empty(rows, len(weight), dtype=matrix.dtype if narrow else None), []
        for start in range(0, tokens, rows):
            part = slice(start, start + rows)
            x = hidden[part]
            logits = matrix.times(x, bias, buffer[: len(x)])
            shares.append(by_row(logits, labels[part], smoothing, any(wanted)))
            if dhidden is not None:
                matrix.back(logits, dhidden[part])
            if wanted[1]:
                dweight = matrix.gradient(logits, x, dweight, dbias)
            elif dbias is not None:
                dbias.add_(logits.sum(0, dtype=dbias.dtype))
        smoothed, nll, correct = (column.sum() for column in torch.cat(shares).unbind(1))
        correct = correct.long()
        ctx.mark_non_differentiable(nll, correct)
        ctx.save_for_backward(dhidden, dweight, dbias)
        return smoothed, nll, correct

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if saved is None else saved * grad for saved in ctx.saved_tensors), *[None] * 5

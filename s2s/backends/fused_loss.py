"""The output layer and its loss in chunks of tokens, so that tokens x vocabulary never exists whole."""

from typing import Any

import torch
from torch import Tensor

CPU_CHUNK = 2**21  # logits in a chunk
GPU_CHUNK = 2**26
MIN_ROWS = 128  # thinner products are slow


def chunk_rows(weight: Tensor) -> int:
    return max(MIN_ROWS, (CPU_CHUNK if weight.is_cpu else GPU_CHUNK) // len(weight))


class ChunkedLoss(torch.autograd.Function):
    """Gradients are made in the forward pass, while each chunk's probabilities are at hand."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, smoothing: float, training: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        tokens, size = len(hidden), len(weight)
        spread = smoothing / (size - 1)
        peak = 1 - smoothing - spread  # what the label gets on top of every token's share
        wanted = [training and needed for needed in ctx.needs_input_grad[:3]]
        dhidden = torch.empty_like(hidden) if wanted[0] else None
        dweight = torch.zeros_like(weight) if wanted[1] else None
        dbias = torch.zeros_like(bias) if wanted[2] else None
        gold, top, top_share = hidden.new_empty(3, tokens, 1)
        chunks = -(-tokens // chunk_rows(weight))
        rows = -(-tokens // chunks)
        buffer = hidden.new_empty(rows, size)
        minus_peak = hidden.new_full((rows, 1), -peak)
        for start in range(0, tokens, rows):
            part = slice(start, start + rows)
            x, label = hidden[part], labels[part, None]
            logits = torch.addmm(bias, x, weight.t(), out=buffer[: len(x)])
            torch.gather(logits, 1, label, out=gold[part])
            torch.amax(logits, 1, keepdim=True, out=top[part])
            probs = torch.softmax(logits, 1, out=logits)
            torch.amax(probs, 1, keepdim=True, out=top_share[part])
            if not any(wanted):
                continue
            dlogits = probs.sub_(spread).scatter_add_(1, label, minus_peak[: len(x)])
            if dhidden is not None:
                torch.mm(dlogits, weight, out=dhidden[part])
            if dweight is not None:
                dweight.addmm_(dlogits.t(), x)
            if dbias is not None:
                dbias.add_(dlogits.sum(0))
        # The largest probability is at least 1 / V, so this log-sum-exp is safe where log p(label) is not.
        log_total = top - top_share.log()
        nll = (log_total - gold).sum()
        all_logits = hidden.sum(0) @ weight.sum(0) + tokens * bias.sum()
        smoothed = peak * nll + spread * (size * log_total.sum() - all_logits)
        correct = (gold >= top).sum()
        ctx.mark_non_differentiable(nll, correct)
        ctx.save_for_backward(dhidden, dweight, dbias)
        return smoothed, nll, correct

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if saved is None else saved * grad for saved in ctx.saved_tensors), None, None, None

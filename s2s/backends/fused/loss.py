"""The output layer and its loss in chunks of tokens, so that the logits of all tokens never exist at once."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from s2s.backends.fused.matrices import Matrix
from s2s.backends.pointer import LEAST_PROBABILITY, Labels, Pointer
from s2s.backends.reference import joined

CPU_CHUNK = 2**21  # logits in a chunk
GPU_CHUNK = 2**26
MIN_ROWS = 128  # thinner products are slow

CrossEntropy = Callable[[Tensor, Tensor, float, bool], Tensor]  # as in `Kernels`
ChunkLoss = Callable[[Tensor, slice, bool], Tensor]  # the same, but it takes the chunk's slice of rows, not labels


def chunk_rows(size: int, on_cpu: bool = True) -> int:
    return max(MIN_ROWS, (CPU_CHUNK if on_cpu else GPU_CHUNK) // size)


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float, with_gradient: bool) -> Tensor:
    """Computes `Kernels.cross_entropy` with torch's operators."""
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


class PointerRows:
    """A `ChunkLoss` for `Backend.pointer_loss`. It computes the plain cross-entropy, and then corrects it."""

    def __init__(self, plain: CrossEntropy, pointer: Pointer, target: Labels, size: int) -> None:
        labels, smoothing, generator_weight = target
        self.plain = plain
        self.labels = labels
        self.smoothing = smoothing
        self.pointer = pointer
        self.copied = (pointer.copies * (pointer.ids == labels[:, None])).sum(1)  # the probability of copying the label
        self.generated = torch.zeros_like(self.copied)  # the generator's probability of it, filled in chunk by chunk
        self.mixture_weights = (1 - smoothing) * (1 - generator_weight * (labels < size).to(self.copied.dtype))

    def __call__(self, logits: Tensor, rows: slice, with_gradient: bool) -> Tensor:
        labels, pointer = self.labels[rows], self.pointer.select(rows)
        size = logits.shape[1]
        real = labels >= 0
        is_oov = labels >= size
        safe_labels = labels.masked_fill(is_oov, 0)
        columns = safe_labels.clamp(min=0)[:, None]
        gold = logits.gather(1, columns)
        top = logits.amax(1, keepdim=True)
        source_logits = logits.gather(1, pointer.ids.clamp(max=size - 1)).masked_fill_(pointer.ids >= size, -math.inf)

        plain_smoothed, plain_nll, _ = self.plain(logits, safe_labels, self.smoothing, with_gradient).unbind(1)

        def softmax(values: Tensor) -> Tensor:
            return (values.to(plain_nll.dtype) - gold - plain_nll[:, None]).exp()

        self.generated[rows] = softmax(gold)[:, 0] * ~is_oov
        generated = pointer.gate * self.generated[rows]
        probability = generated + self.copied[rows]
        others = (pointer.gate[:, None] * softmax(source_logits) + pointer.totals()) * (pointer.ids != labels[:, None])
        correct = probability >= torch.maximum(others.amax(1), pointer.gate * softmax(top)[:, 0])

        weights = self.mixture_weights[rows]
        spread = self.smoothing / (size - 1)
        change = spread * is_oov - weights  # corrects the weight of the safe label's nll in the plain loss
        nll = -probability.clamp(min=LEAST_PROBABILITY).log()
        smoothed = plain_smoothed + change * plain_nll + weights * nll
        if with_gradient:
            responsibility = torch.where(probability >= LEAST_PROBABILITY, generated / probability, 0)
            self._add_nll_gradient(logits, columns, ((change + weights * responsibility) * real)[:, None], spread)
        return torch.stack([smoothed, nll, correct], 1) * real[:, None]

    def _add_nll_gradient(self, gradient: Tensor, columns: Tensor, weights: Tensor, spread: float) -> None:
        """Adds the nll's gradient times `weights`. That is the plain one + spread - (smoothing + spread) * label."""
        scale, offset = (1 + weights).to(gradient.dtype), (spread * weights).to(gradient.dtype)
        torch.addcmul(offset, gradient, scale, out=gradient)
        gradient.scatter_add_(1, columns, (-(self.smoothing + spread) * weights).to(gradient.dtype))

    def pointer_gradient(self) -> Tensor:
        """Returns a zero through which autograd passes the loss's gradient to the pointer."""
        probability = self.pointer.gate * self.generated + self.copied
        loss = -(self.mixture_weights * probability.clamp(min=LEAST_PROBABILITY).log() * (self.labels >= 0)).sum()
        return loss - loss.detach()


class ChunkedLoss(torch.autograd.Function):
    """The output layer and its loss. Gradients are computed in the forward pass, from each chunk's probabilities."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        training: bool,
        matrix: Matrix,
        chunk_loss: ChunkLoss,
    ) -> tuple[Tensor, Tensor, Tensor]:
        tokens = len(hidden)
        needs_grad = [training and needed for needed in ctx.needs_input_grad[:3]]
        dhidden = hidden.new_empty(hidden.shape) if needs_grad[0] else None
        dweight = None
        dbias = torch.zeros_like(bias) if needs_grad[2] else None
        chunks = -(-tokens // chunk_rows(len(weight), weight.is_cpu))
        rows = -(-tokens // chunks)
        narrow = matrix.narrow and not hidden.is_cpu
        buffer, row_losses = hidden.new_empty(rows, len(weight), dtype=matrix.dtype if narrow else None), []
        for start in range(0, tokens, rows):
            part = slice(start, start + rows)
            x = hidden[part].to(buffer.dtype)
            logits = matrix.times(x, bias, buffer[: len(x)])
            row_losses.append(chunk_loss(logits, part, any(needs_grad)))
            if dhidden is not None:
                matrix.back(logits, dhidden[part])
            if needs_grad[1]:
                dweight = matrix.gradient(logits, x, dweight, dbias)
            elif dbias is not None:
                dbias.add_(logits.sum(0, dtype=dbias.dtype))
        smoothed, nll, correct = (column.sum() for column in joined(row_losses, 0).unbind(1))
        correct = correct.long()
        ctx.mark_non_differentiable(nll, correct)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(dhidden, dweight, dbias)
        return smoothed, nll, correct

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        grads = (None if saved is None or grad is None else saved * grad for saved in ctx.saved_tensors)
        return *grads, None, None, None

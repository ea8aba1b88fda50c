"""Operations inside a time loop, whose fixed operands get their gradient once, after the loop.

Plain autograd makes a whole gradient of the weight (or the keys) at every step, and then adds them
up. Here each step adds to a running total or only saves its operands. Every step depends on one
anchor node, so autograd reaches that node last, and its backward returns the totals.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from s2s.backends.fused.cells import norm_backward, norm_forward
from s2s.backends.fused.matrices import Matrix
from s2s.backends.reference import joined

Gradients = Sequence[Tensor | None]


class Loop:
    """A looped operation. `forward` and `backward` handle one step; `finish` gives the fixed operands' gradients."""

    KEPT: tuple[int, ...] = ()  # the indices of the outputs that `backward` gets after the inputs

    def __init__(self, *fixed: Tensor | None) -> None:
        self.fixed = fixed
        self.totals: list[Tensor | None] = [None] * len(fixed)

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def backward(self, grad: Any, *inputs: Any) -> Gradients:
        raise NotImplementedError

    def finish(self) -> Gradients:
        totals, self.totals = self.totals, [None] * len(self.fixed)
        return totals

    def add(self, index: int, term: Tensor) -> None:
        """Adds a term to a gradient's total. The total may reuse `term`'s memory, so nothing else may hold it."""
        total = self.totals[index]
        self.totals[index] = term if total is None else total.add_(term)

    def bind(self) -> Callable[..., Any]:
        if not torch.is_grad_enabled():
            return self.forward
        anchor = None if self.fixed[0] is None else _Anchor.apply(self, *self.fixed)
        return lambda *inputs: _Step.apply(self, anchor, *inputs)


class _Anchor(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: Loop, first: Tensor, *others: Tensor | None) -> Tensor:
        ctx.loop = loop
        ctx.set_materialize_grads(False)
        return first.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, ...]:
        return None, *ctx.loop.finish()


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: Loop, anchor: Tensor | None, *inputs: Tensor | None) -> Any:
        outputs = loop.forward(*inputs)
        ctx.loop, ctx.returns_tuple = loop, isinstance(outputs, tuple)
        kept = [outputs[k] for k in loop.KEPT]
        ctx.save_for_backward(*inputs, *kept)
        ctx.set_materialize_grads(not ctx.returns_tuple)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.loop.backward(grads if ctx.returns_tuple else grads[0], *ctx.saved_tensors)


class LinearLoop(Loop):
    def __init__(self, matrix: Matrix, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias)
        self.matrix, self.bias = matrix, bias
        self.trained = weight.requires_grad or (bias is not None and bias.requires_grad)
        self.pending: list[tuple[Tensor, Tensor]] = []
        self.in_backward = False

    def forward(self, *inputs: Any) -> Tensor:
        return self.matrix.times(inputs[0], self.bias)

    def backward(self, grad: Tensor, *inputs: Any) -> Gradients:
        if not self.in_backward:
            self.in_backward = True
            self.matrix.release()
        if self.matrix.narrow and self.bias is None and not grad.is_cpu:
            grad = grad.to(self.matrix.dtype)  # once, for both products
        if self.trained:
            self.pending.append((grad, inputs[0]))
            if len(self.pending) * len(grad) >= self.matrix.ROWS:
                self._multiply()
        return [self.matrix.back(grad) if inputs[0].requires_grad else None]

    def _multiply(self) -> None:
        grad, x = (joined(parts, 0) for parts in zip(*self.pending, strict=True))
        self.pending = []
        if self.bias is not None and self.totals[1] is None:
            self.totals[1] = torch.zeros_like(self.bias)
        self.totals[0] = self.matrix.gradient(grad, x, self.totals[0], self.totals[1])

    def finish(self) -> Gradients:
        if self.pending:
            self._multiply()
        self.matrix.release()
        return super().finish()


class WeightedSumLoop(Loop):
    def __init__(self, values: Tensor) -> None:
        super().__init__(values)
        self.values = values
        self.pending: list[tuple[Tensor, Tensor]] = []

    def forward(self, *inputs: Any) -> Tensor:
        return torch.bmm(inputs[0], self.values)

    def backward(self, grad: Tensor, *inputs: Any) -> Gradients:
        grad = grad.contiguous()
        if self.values.requires_grad:
            self.pending.append((grad, inputs[0]))
        return [torch.bmm(grad, self.values.mT)]

    def finish(self) -> Gradients:
        if not self.pending:
            return [None]
        grads, weights = (joined(parts, 1) for parts in zip(*self.pending, strict=True))
        self.pending = []
        return [torch.bmm(weights.mT, grads)]


class MlpScoresLoop(Loop):
    """MLP attention scores, whose (B, K, S, A) activation is recomputed in backward instead of saved for every step.

    The activation is computed as s = sigmoid(2x), which is cheaper than tanh(x) = 2s - 1.
    """

    def __init__(self, keys: Tensor, vector: Tensor, gain: Tensor | None, offset: Tensor | None) -> None:
        super().__init__(keys, vector, gain, offset)
        with torch.no_grad():
            self.vector, self.constant = 2 * vector, -vector.sum()
            # The factor 2 goes into the last linear step before the sigmoid.
            self.norm = None if gain is None or offset is None else (2 * gain, 2 * offset)
            self.factor = 1 if self.norm else 2
            self.keys = (keys * self.factor)[:, None]

    def _activation(self, queries: Tensor, extra: Tensor | None, kept: list[Tensor]) -> Tensor:
        hidden = torch.add(self.keys, queries[:, :, None], alpha=self.factor)
        if extra is not None:
            hidden.add_(extra, alpha=self.factor)
        return (norm_forward(hidden, self.norm, kept) if self.norm else hidden).sigmoid_()

    def forward(self, *inputs: Any) -> Tensor:
        return (self._activation(inputs[0], inputs[1], []) @ self.vector).add_(self.constant)

    def backward(self, grad: Tensor, *inputs: Any) -> Gradients:
        queries, extra = inputs
        kept: list[Tensor] = []
        s = self._activation(queries, extra, kept)
        self.add(1, (grad.reshape(1, -1) @ s.flatten(0, 2))[0].mul_(2).sub_(grad.sum()))
        dhidden = torch.ops.aten.sigmoid_backward.grad_input(grad[..., None], s, grad_input=s)
        dhidden.mul_(self.vector * self.factor)
        if self.norm:
            dhidden, (dgain, doffset) = norm_backward(dhidden, self.norm, kept)
            self.add(2, dgain.mul_(2))
            self.add(3, doffset.mul_(2))
        dqueries = dhidden.sum(2)
        can_alias = extra is None and dhidden.shape[1] == 1
        self.add(0, dhidden[:, 0] if can_alias else dhidden.sum(1))
        return [dqueries, None if extra is None else dhidden]

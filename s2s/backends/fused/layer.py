"""A recurrent layer over a whole sequence as one operation, with its backward through time written out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from s2s.backends.fused.matrices import Matrix
from s2s.backends.protocols import CellWeights, Kernels, new_totals, pack_norms
from s2s.backends.reference import joined, scaled
from s2s.config.cells import CellKind


@dataclass
class Layer:
    """One call of `Backend.layer`, for a kind of cell that the kernels run, or for an ungated one without kernels.

    If the cell only uses the sum of its two products, the state's (b) is added into the input's (a) and not saved.
    """

    kind: CellKind
    kernels: Kernels | None
    matrix: Callable[[Tensor], Matrix]
    state_mask: Tensor | None
    masks: Tensor | None

    def __call__(self, cell: CellWeights, inputs: Tensor) -> Tensor:
        given = inputs, *cell[1:5], pack_norms(cell.norms)
        return _Function.apply(self, *given) if torch.is_grad_enabled() else self.forward(None, *given)

    def _mask(self, t: int) -> Tensor | None:
        return None if self.masks is None else self.masks[t]

    def forward(self, kept: list[Tensor] | None, *given: Any) -> Tensor:
        """Runs the layer. With kernels, it appends each step's a, b and old state to `kept`, for the backward pass."""
        inputs, input_weight, input_bias, weight, bias, norms = given
        steps, rows, _ = inputs.shape
        summed = self.kind.sums_products
        recurrent = self.matrix(weight)
        mapped = self.matrix(input_weight).times(inputs.flatten(0, 1), input_bias + bias if summed else input_bias)
        mapped = mapped.view(steps, rows, -1)
        old, outputs = inputs.new_zeros(rows, weight.shape[1]), list[Tensor]()
        b = torch.zeros_like(mapped[0]) if summed else bias.expand(rows, -1).contiguous()
        for t, a in enumerate(mapped.unbind()):
            if outputs:
                h = scaled(outputs[-1], self.state_mask)
                old = old if self.kind.family == "lstm" else h
                if summed:
                    recurrent.times(h, a, a)
                else:
                    b = recurrent.times(h, bias)
            if not self.kernels:
                outputs.append(a.tanh_() if self.kind.activation == "tanh" else a.relu_())
                continue
            if kept is not None:
                kept += [a, b, old]
            state = self.kernels.cell_forward(self.kind, a, b, old, self._mask(t), norms)
            outputs.append(state[0])
            old = state[-1]
        return torch.stack(outputs) if self.kernels else mapped

    def backward(self, grad: Tensor, needs_grad: tuple[bool, ...], *saved: Any) -> list[Tensor | None]:
        outputs, inputs, input_weight, input_bias, weight, bias, norms, *kept = saved
        steps, rows, size = outputs.shape
        summed = self.kind.sums_products
        input_matrix = self.matrix(input_weight)
        recurrent = self.matrix(weight)
        dinputs = inputs.new_empty(inputs.shape) if needs_grad[0] else None
        dinput_weight, dweight, carried, dc = None, None, None, None
        dinput_bias, dbias = torch.zeros_like(input_bias), torch.zeros_like(bias)
        totals = None if norms is None or not self.kernels else new_totals(self.kernels, norms, rows)
        das, dbs = list[Tensor](), list[Tensor]()
        for t in reversed(range(steps)):
            dh = grad[t].contiguous() if carried is None else carried.add_(grad[t])
            if self.kernels:
                a, b, old = kept[3 * t : 3 * t + 3]
                da, db, dold = self.kernels.cell_backward(self.kind, a, b, old, self._mask(t), norms, dh, dc, totals)
                dc = dold if self.kind.family == "lstm" else None
            elif self.kind.activation == "tanh":
                da = db = torch.ops.aten.tanh_backward(dh, outputs[t])
            else:
                da = db = torch.ops.aten.threshold_backward(dh, outputs[t], 0)
            if t:
                carried = recurrent.back(db)
                carried = scaled(carried.add_(dold) if self.kind.family == "gru" else carried, self.state_mask)
            das.insert(0, da)
            dbs.insert(0, db)
            if t and len(das) * rows < input_matrix.ROWS:
                continue
            end, da = t + len(das), joined(das, 0)
            db = da if summed else joined(dbs, 0)
            das, dbs = [], []
            if dinputs is not None:
                input_matrix.back(da, dinputs[t:end].flatten(0, 1))
            if not any(needs_grad[1:5]):
                continue
            dinput_weight = input_matrix.gradient(da, inputs[t:end].flatten(0, 1), dinput_weight, dinput_bias)
            if not t:  # the first step saw a zero state
                dbias.add_(db[:rows].sum(0))
                db = db[rows:]
            if len(db):
                before = scaled(outputs[max(t - 1, 0) : end - 1], self.state_mask).reshape(-1, size)
                dweight = recurrent.gradient(db, before, dweight, dbias)
        dweight = torch.zeros_like(weight) if dweight is None else dweight
        return [dinputs, dinput_weight, dinput_bias, dweight, dbias, None if totals is None else totals.sum(0)]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Layer, *given: Tensor | None) -> Tensor:
        kept: list[Tensor] = []
        outputs = layer.forward(kept, *given)
        ctx.layer = layer
        ctx.save_for_backward(outputs, *given, *kept)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.layer.backward(grad, ctx.needs_input_grad[1:], *ctx.saved_tensors)

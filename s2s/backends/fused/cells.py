"""Each cell's pointwise part as one operation with a hand-written backward.

A forward function pushes the tensors that it saves onto a list, and its backward pops them in reverse.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from s2s.backends.protocols import Norm, State
from s2s.backends.reference import NORM_EPSILON
from s2s.config.cells import CellKind

aten = torch.ops.aten

# The kinds that `step` supports. The ungated ones are a single operator each way, and need no kernel.
GATED_KINDS = ("lstm", "lnlstm", "lnglstm", "gru", "lngru", "lnggru")
UNGATED_KINDS = ("rnn_tanh", "rnn_relu")
KINDS = GATED_KINDS + UNGATED_KINDS


def tanh_(x: Tensor) -> Tensor:
    """Takes tanh in place, through sigmoid for a large CPU tensor: there torch's tanh can be three times as slow."""
    return x.mul_(2).sigmoid_().mul_(2).sub_(1) if x.is_cpu and x.numel() > 8192 else x.tanh_()


def norm_forward(x: Tensor, norm: Norm, saved: list[Tensor]) -> Tensor:
    gain, offset = norm
    if gain.dim() == 1:
        y, mean, rstd = torch.native_layer_norm(x, gain.shape, gain, offset, NORM_EPSILON)
    else:
        x = x.unflatten(-1, gain.shape)
        y, mean, rstd = torch.native_layer_norm(x, gain.shape[1:], None, None, NORM_EPSILON)
        y = y.mul_(gain).add_(offset).flatten(-2)
    saved += [x, mean, rstd]
    return y


def norm_backward(dy: Tensor, norm: Norm, saved: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Returns the gradient of the input, and a list of the gradients of the gain and the offset."""
    gain, offset = norm
    rstd, mean, x = saved.pop(), saved.pop(), saved.pop()
    if gain.dim() == 1:
        dx, dgain, doffset = aten.native_layer_norm_backward(dy, x, gain.shape, mean, rstd, gain, offset, [True] * 3)
        return dx, [dgain, doffset]
    dy = dy.unflatten(-1, gain.shape)
    output_mask = [True, False, False]
    dx = aten.native_layer_norm_backward(dy * gain, x, gain.shape[1:], mean, rstd, None, None, output_mask)[0]
    return dx.flatten(-2), [(x - mean).mul_(rstd).mul_(dy).sum(0), dy.sum(0)]


def _lstm_forward(
    kind: CellKind, a: Tensor, b: Tensor, c: Tensor, mask: Tensor | None, norms: Sequence[Norm], saved: list[Tensor]
) -> State:
    gates = norm_forward(a, norms[0], saved).add_(norm_forward(b, norms[1], saved)) if kind.norm == "whole" else a + b
    if kind.norm == "gate":
        gates = norm_forward(gates, norms[0], saved)
    # One sigmoid serves all four blocks, since tanh(g) = 2 * sigmoid(2 * g) - 1.
    i, f, g, o = gates.chunk(4, -1)
    g.mul_(2)
    gates.sigmoid_()
    candidate = g.mul(2).sub_(1)
    if mask is not None:
        candidate.mul_(mask)
    new_c = candidate.mul_(i).addcmul_(f, c)
    saved += [gates, c]
    activated = tanh_(norm_forward(new_c, norms[-1], saved) if norms else new_c.clone())
    saved += [o, activated]
    return o * activated, new_c


def _lstm_backward(
    kind: CellKind, grads: State, mask: Tensor | None, norms: Sequence[Norm], saved: list[Tensor]
) -> list[Tensor]:
    dh, dnew_c = grads
    activated, o = saved.pop(), saved.pop()
    dc = aten.tanh_backward(dh * o, activated)
    dnorms: list[Tensor] = []
    if norms:
        dc, dnorms = norm_backward(dc, norms[-1], saved)
    dc.add_(dnew_c)
    c, gates = saved.pop(), saved.pop()
    i, f, g, _ = gates.chunk(4, -1)
    dgates = torch.empty_like(gates)
    di, df, dg, do = dgates.chunk(4, -1)
    dcandidate = dc if mask is None else dc * mask
    torch.mul(g, 2, out=di).sub_(1).mul_(dcandidate)
    torch.mul(dc, c, out=df)
    torch.mul(dcandidate, i, out=dg).mul_(4)
    torch.mul(dh, activated, out=do)
    aten.sigmoid_backward.grad_input(dgates, gates, grad_input=dgates)
    dc.mul_(f)
    if kind.norm == "whole":
        db, drecurrent = norm_backward(dgates, norms[1], saved)
        da, dinput = norm_backward(dgates, norms[0], saved)
        return [da, db, dc, *dinput, *drecurrent, *dnorms]
    if kind.norm == "gate":
        dgates, dblocks = norm_backward(dgates, norms[0], saved)
        dnorms = dblocks + dnorms
    return [dgates, dgates, dc, *dnorms]


def _gru_forward(
    kind: CellKind, a: Tensor, b: Tensor, h: Tensor, mask: Tensor | None, norms: Sequence[Norm], saved: list[Tensor]
) -> State:
    if kind.norm == "whole":
        a, b = norm_forward(a, norms[0], saved), norm_forward(b, norms[1], saved)
    split = 2 * h.shape[-1]
    gates, b_n = a[:, :split] + b[:, :split], b[:, split:].contiguous()
    if kind.norm == "gate":
        gates = norm_forward(gates, norms[0], saved)
    r, z = gates.sigmoid_().chunk(2, -1)
    n = torch.addcmul(a[:, split:], r, b_n)
    n = tanh_(norm_forward(n, norms[1], saved) if kind.norm == "gate" else n)
    saved += [gates, b_n, n, h]
    return (torch.lerp(n, h, z),)


def _gru_backward(
    kind: CellKind, grads: State, mask: Tensor | None, norms: Sequence[Norm], saved: list[Tensor]
) -> list[Tensor]:
    (dnew_h,) = grads
    h, n, b_n, gates = saved.pop(), saved.pop(), saved.pop(), saved.pop()
    r, z = gates.chunk(2, -1)
    dh = dnew_h * z
    dn = aten.tanh_backward(dnew_h - dh, n)
    dnorms: list[Tensor] = []
    if kind.norm == "gate":
        dn, dnorms = norm_backward(dn, norms[1], saved)
    dgates = torch.empty_like(gates)
    dr, dz = dgates.chunk(2, -1)
    torch.mul(dn, b_n, out=dr)
    torch.sub(h, n, out=dz).mul_(dnew_h)
    aten.sigmoid_backward.grad_input(dgates, gates, grad_input=dgates)
    if kind.norm == "gate":
        dgates, dblocks = norm_backward(dgates, norms[0], saved)
        dnorms = dblocks + dnorms
    da, db = torch.cat([dgates, dn], -1), torch.cat([dgates, dn * r], -1)
    if kind.norm == "whole":
        db, drecurrent = norm_backward(db, norms[1], saved)
        da, dinput = norm_backward(da, norms[0], saved)
        dnorms = dinput + drecurrent
    return [da, db, dh, *dnorms]


_FORWARD = {"lstm": _lstm_forward, "gru": _gru_forward}
_BACKWARD = {"lstm": _lstm_backward, "gru": _gru_backward}


def _pairs(flat: Sequence[Tensor]) -> list[Norm]:
    return list(zip(flat[::2], flat[1::2], strict=True))


class _Cell(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, kind: CellKind, mask: Tensor | None, a: Tensor, b: Tensor, old: Tensor, *norms: Tensor
    ) -> State:
        saved: list[Tensor] = []
        state = _FORWARD[kind.family](kind, a, b, old, mask, _pairs(norms), saved)
        ctx.kind = kind
        ctx.norm_count = len(norms)
        ctx.save_for_backward(mask, *norms, *saved)
        return state

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        mask, *rest = ctx.saved_tensors
        norms, saved = _pairs(rest[: ctx.norm_count]), rest[ctx.norm_count :]
        return None, None, *_BACKWARD[ctx.kind.family](ctx.kind, grads, mask, norms, saved)


def step(kind: CellKind, a: Tensor, b: Tensor, state: State, mask: Tensor | None, norms: Sequence[Norm]) -> State:
    if kind.family == "rnn":  # autograd's own backward keeps only the output, and is a single operation
        return ((a + b).tanh_() if kind.activation == "tanh" else (a + b).relu_(),)
    old = state[-1]  # an LSTM's c, a GRU's h
    if not torch.is_grad_enabled():
        return _FORWARD[kind.family](kind, a, b, old, mask, norms, [])
    return _Cell.apply(kind, mask, a, b, old, *(tensor for norm in norms for tensor in norm))

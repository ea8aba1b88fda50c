"""Plain layers over a whole sequence, through the torch operators that hand them to cuDNN."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from s2s.backends.protocols import CellWeights
from s2s.config.cells import CellKind

KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
MAX_STEPS = 2**16 - 1  # cuDNN refuses more in one call
MAX_ELEMENTS = 2**29  # in one call's gates. cuDNN saves a few times as many for backward, and needs under 2^31

_precision_lock = threading.Lock()


@runtime_checkable
class _Cell(Protocol):
    kind: CellKind

    def weights(self) -> CellWeights: ...


def _cudnn_weights(cell: CellWeights) -> list[Tensor]:
    return [cell.input_weight, cell.recurrent_weight, cell.input_bias, cell.recurrent_bias]


def _flat_copies(weights: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    parts = torch.cat([weight.flatten() for weight in weights]).to(dtype).split([weight.numel() for weight in weights])
    return [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]


def is_flat(cell: CellWeights) -> bool:
    """Returns whether cuDNN can read the weights where they are: end to end, from the start of one buffer."""
    storage, offset = cell.input_weight.untyped_storage(), 0
    for weight in _cudnn_weights(cell):
        if weight.untyped_storage() is not storage or weight.storage_offset() != offset or not weight.is_contiguous():
            return False
        offset += weight.numel()
    return True


@torch.no_grad()
def flatten_weights(network: nn.Module) -> None:
    """Moves each plain cell's weights into one buffer. They stay the same parameters, with the same values.

    Moving a network to another device undoes this, and a deep copy does not inherit it; such a network
    still runs, at the cost of a copy in each call. Addresses change, so do this before capturing a graph.
    """
    for module in network.modules():
        if isinstance(module, _Cell) and module.kind.name in KINDS and not is_flat(cell := module.weights()):
            weights = _cudnn_weights(cell)
            for weight, copy in zip(weights, _flat_copies(weights, weights[0].dtype), strict=True):
                weight.data = copy


@contextlib.contextmanager
def _fp32_precision(precision: str) -> Iterator[None]:
    """Sets cuDNN's fp32 precision under a lock. torch allows TF32 by default, and its only switch is process-wide."""
    settings: Any = torch.backends.cudnn.rnn
    with _precision_lock:
        before = settings.fp32_precision
        if before != precision:
            settings.fp32_precision = precision
        try:
            yield
        finally:
            if before != precision:
                settings.fp32_precision = before


def steps_per_call(cell: CellWeights, rows: int) -> int:
    """Returns how many time steps cuDNN can take in one call, which is 0 if even one step is too large."""
    return min(MAX_STEPS, MAX_ELEMENTS // (rows * max(cell.input_weight.shape)))


def _run(kind: str, steps: int, training: bool, inputs: Tensor, *weights: Tensor) -> Tensor:
    zeros = inputs.new_zeros(1, inputs.shape[1], weights[1].shape[1])
    state, outputs = [zeros, zeros] if kind == "lstm" else [zeros], []
    for piece in inputs.split(steps) if len(inputs) > steps else [inputs]:
        start = state if kind == "lstm" else state[0]
        output, *state = getattr(torch, kind)(piece, start, weights, True, 1, 0.0, training, False, False)
        outputs.append(output)
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


class _Layer(torch.autograd.Function):
    """A cuDNN layer. cuDNN reads the TF32 switch again in backward, so this wraps torch's backward to set it there."""

    @staticmethod
    def forward(ctx: Any, kind: str, steps: int, precision: str, *operands: Tensor) -> Tensor:
        leaves = [
            x.detach().requires_grad_(needed) for x, needed in zip(operands, ctx.needs_input_grad[3:], strict=True)
        ]
        with torch.enable_grad(), _fp32_precision(precision):
            outputs = _run(kind, steps, True, *leaves)
        ctx.precision = precision
        ctx.save_for_backward(outputs, *leaves)
        return outputs.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        outputs, *leaves = ctx.saved_tensors
        with _fp32_precision(ctx.precision):
            grads = iter(torch.autograd.grad(outputs, [leaf for leaf in leaves if leaf.requires_grad], grad))
        return None, None, None, *(next(grads) if leaf.requires_grad else None for leaf in leaves)


def layer(cell: CellWeights, inputs: Tensor, dtype: torch.dtype) -> Tensor:
    """Computes `Backend.layer` without dropout, for a backend whose matrix products are in `dtype`.

    TF32 stands in for bf16. Every GPU that has one has the other, and it needs neither a copy of the
    weights nor a recent cuDNN, whose bf16 would also round the states.
    """
    weights, x = _cudnn_weights(cell), inputs.half() if dtype == torch.float16 else inputs
    if x.dtype != weights[0].dtype or not is_flat(cell):
        weights = _flat_copies(weights, x.dtype)
    steps, precision = steps_per_call(cell, x.shape[1]), "tf32" if dtype == torch.bfloat16 else "ieee"
    operands = [x.contiguous(), *weights]
    if torch.is_grad_enabled() and any(operand.requires_grad for operand in operands):
        return _Layer.apply(cell.kind.name, steps, precision, *operands).to(inputs.dtype)
    with _fp32_precision(precision):
        return _run(cell.kind.name, steps, False, *operands).to(inputs.dtype)

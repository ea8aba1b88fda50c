"""The CUDA backend with whole loops. Passes without gradients and unsupported models run as in `CudaBackend`."""

import itertools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.backends.cuda.backend import CudaBackend
from s2s.backends.cuda.triton_kernels import TritonKernels
from s2s.backends.cuda.triton_loops import encoder
from s2s.backends.cuda.triton_loops.decoder import LoopDecoder
from s2s.backends.cuda.triton_loops.slots import Timeline
from s2s.backends.cuda.triton_loops.tape import LoopTape
from s2s.backends.fused.loss import ChunkLoss
from s2s.backends.protocols import CellWeights, DecoderPlan, EncoderLayer, Loss, TanhLayer, WholeDecoder

LONGEST_BESIDE_CUDNN = 128  # steps. A longer layer goes to cuDNN if it can, which needs no Python for each step
_OUTPUT_ALIGNMENT = 64  # cuBLAS has slow kernels for other sizes


class LoopBackend(CudaBackend):
    def __init__(self, dtype: torch.dtype, kernels: TritonKernels, cudnn: bool = True) -> None:
        super().__init__(dtype, kernels, cudnn)
        self.triton = kernels

    def __str__(self) -> str:
        return f"{super().__str__().removesuffix(')')}, whole loops)"

    def without_loops(self) -> CudaBackend:
        return CudaBackend(self.dtype, self.triton, self.cudnn)

    def _tape(self, x: Tensor, timeline: Timeline) -> LoopTape:
        return LoopTape(self.triton, self.dtype, x.device, timeline)

    def _has_loop(self, cell: CellWeights) -> bool:
        return torch.is_grad_enabled() and self.kernels_for(cell.kind) is not None

    def _supports(self, layer: EncoderLayer, x: Tensor) -> bool:
        if layer.lhuc_scale is not None or not self._has_loop(layer.cell):
            return False
        return len(x) <= LONGEST_BESIDE_CUDNN or not self.uses_cudnn(layer.cell, x, *layer.masks[1:])

    def side_by_side(self, layers: Sequence[EncoderLayer], inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        x = inputs[0]
        if not all(self._supports(layer, x) and not layer.residual for layer in layers):
            return super().side_by_side(layers, inputs)
        return encoder.side_by_side(self._tape(x, Timeline(*x.shape[:2])), layers, inputs)

    def stacked(self, layers: Sequence[EncoderLayer], x: Tensor) -> Tensor:
        if not all(self._supports(layer, x) for layer in layers):
            return super().stacked(layers, x)
        for _, run in itertools.groupby(layers, lambda layer: layer.residual):
            alike = list(run)
            x = encoder.wavefront(self._tape(x, Timeline(len(x), x.shape[1], len(alike), lag=1)), alike, x)
        return x

    def whole_decoder(self, plan: Callable[[], DecoderPlan | None]) -> WholeDecoder | None:
        made = plan()
        return LoopDecoder(self._tape, made) if made and self._has_loop(made.cells[0]) else None

    def tanh_layers(self, layers: Sequence[TanhLayer], x: Tensor) -> Sequence[Tensor]:
        """Runs the layers as one matrix product, unless any of them has a norm."""
        if not layers or any(layer.norm for layer in layers):
            return super().tanh_layers(layers, x)
        weight, bias = torch.cat([layer.weight for layer in layers]), torch.cat([layer.bias for layer in layers])
        return F.linear(x, weight, bias).tanh().split([len(layer.bias) for layer in layers], 1)

    def _chunked(self, hidden: Tensor, weight: Tensor, bias: Tensor, chunk_loss: ChunkLoss) -> Loss:
        """Pads the output layer with zero rows. The loss never sees their logits, which stay zero as their gradient."""
        size, padding = len(weight), -len(weight) % _OUTPUT_ALIGNMENT
        if not (padding and torch.is_grad_enabled()):
            return super()._chunked(hidden, weight, bias, chunk_loss)

        def unpadded_loss(logits: Tensor, rows: slice, with_gradient: bool) -> Tensor:
            return chunk_loss(logits[:, :size], rows, with_gradient)

        return super()._chunked(hidden, F.pad(weight, (0, 0, 0, padding)), F.pad(bias, (0, padding)), unpadded_loss)

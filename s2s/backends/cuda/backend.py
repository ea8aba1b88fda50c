"""The fused backend on a GPU: cuDNN for plain layers, and Triton's kernels for the rest."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from s2s.backends.cuda import cudnn
from s2s.backends.fused.backend import FusedBackend
from s2s.backends.fused.matrices import Matrix
from s2s.backends.protocols import CellWeights, Kernels

if TYPE_CHECKING:
    from s2s.backends.cuda.triton_kernels import TritonKernels


def triton_kernels() -> "TritonKernels":
    """Raises ImportError where Triton is not installed."""
    from s2s.backends.cuda.triton_kernels import TritonKernels

    return TritonKernels()


class CudaMatrix(Matrix):
    """A matrix that saves launches: it keeps cuBLAS's fp32 output, and a usual batch's gradient is one product."""

    ROWS = 8192

    def _product(self, a: Tensor, b: Tensor, addend: Tensor | None, out: Tensor | None) -> Tensor:
        if not self.narrow or (out is not None and out.dtype != torch.float32):
            return super()._product(a, b, addend, out)
        a, b = a.to(self.dtype), b.to(self.dtype)
        out = self.weight.new_empty(len(a), b.shape[1]) if out is None else out
        if addend is None:
            return torch.mm(a, b, torch.float32, out=out)
        return torch.addmm(addend, a, b, torch.float32, out=out)


class CudaBackend(FusedBackend):
    """The fused backend for a GPU. With `cudnn` off, plain layers use the fused loop like the others."""

    def __init__(self, dtype: torch.dtype = torch.float32, kernels: Kernels | None = None, cudnn: bool = True) -> None:
        super().__init__(dtype, kernels)
        self.cudnn = cudnn

    def __str__(self) -> str:
        parts = ["cuDNN"] * self.cudnn + ([f"{self.kernels.name} kernels"] if self.kernels else [])
        return f"{self.name} ({', '.join(parts)})" if parts else self.name

    def arrange(self, network: torch.nn.Module) -> None:
        cudnn.flatten_weights(network)

    def new_matrix(self, weight: Tensor) -> Matrix:
        return super().new_matrix(weight) if weight.is_cpu else CudaMatrix(weight, self.dtype)

    def uses_cudnn(self, cell: CellWeights, inputs: Tensor, state_mask: Tensor | None, masks: Tensor | None) -> bool:
        plain = cell.kind.name in cudnn.KINDS and cell.projection is None and state_mask is None and masks is None
        return self.cudnn and plain and cudnn.steps_per_call(cell, inputs.shape[1]) > 0

    def layer(
        self, cell: CellWeights, inputs: Tensor, state_mask: Tensor | None = None, masks: Tensor | None = None
    ) -> Tensor:
        if self.uses_cudnn(cell, inputs, state_mask, masks):
            return cudnn.layer(cell, inputs, self.dtype)
        return super().layer(cell, inputs, state_mask, masks)

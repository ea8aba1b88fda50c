"""The fused backend on a GPU: cuDNN for plain layers, and Triton's kernels for the rest."""

import torch
from torch import Tensor

from s2s.backends import cudnn
from s2s.backends.cudnn import flatten_weights
from s2s.backends.fused import FusedBackend
from s2s.backends.kernels import Kernels
from s2s.backends.reference import Backend, CellWeights

__all__ = ["CudaBackend", "flatten_weights", "triton_kernels"]


def triton_kernels() -> Kernels:
    """Raises ImportError where Triton is not installed."""
    from s2s.backends.triton_kernels import TritonKernels

    return TritonKernels()


class CudaBackend(FusedBackend):
    """With `cudnn` off, plain layers take the fused loop like the others."""

    def __init__(self, dtype: torch.dtype = torch.float32, kernels: Kernels | None = None, cudnn: bool = True) -> None:
        super().__init__(dtype, kernels)
        self.cudnn = cudnn

    def __str__(self) -> str:
        parts = ["cuDNN"] * self.cudnn + ([f"{self.kernels.name} kernels"] if self.kernels else [])
        return f"{self.name} ({', '.join(parts)})" if parts else self.name

    def frozen(self) -> Backend:
        return self

    def layer(
        self, cell: CellWeights, inputs: Tensor, state_mask: Tensor | None = None, masks: Tensor | None = None
    ) -> Tensor:
        plain = cell.kind in cudnn.KINDS and state_mask is None and masks is None
        if self.cudnn and plain and cudnn.steps_per_call(cell, inputs.shape[1]):
            return cudnn.layer(cell, inputs, self.dtype)
        return super().layer(cell, inputs, state_mask, masks)
